"""Test `retina associate` on simulated patients, each with two correlated eyes."""

import numpy as np
import pandas as pd
import pytest

from retina_cli.main import main
from retina_core.biomarkers.catalogue import CATALOGUE

ANATOMICAL_BIOMARKERS = [name for name, biomarker in CATALOGUE.items() if biomarker.is_anatomical]


def simulate_cohort(seed=0, patient_count=300, biomarkers=("crae", "crve")):
    """Return image and phenotype tables. Diabetes depends on age, and the biomarkers on no phenotype."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(40, 80, patient_count).round()
    phenotypes = pd.DataFrame(
        {
            "patient_id": [f"{index:04}" for index in range(patient_count)],
            "age": age,
            "sex": rng.choice(["F", "M"], patient_count),
            "group": np.where(rng.random(patient_count) < (age - 35) / 50, "Diabetes", "healthy"),
            "hba1c": rng.normal(6, 1, patient_count).round(1),
        }
    )
    values = np.repeat(rng.normal(150, 9, (patient_count, len(biomarkers))), 2, axis=0)
    images = pd.DataFrame(values + rng.normal(0, 3, values.shape), columns=biomarkers).assign(
        patient_id=np.repeat(phenotypes["patient_id"].to_numpy(), 2),
        eye=["left", "right"] * patient_count,
        status="analysed",
        scale_source="anatomy",
    )
    return images, phenotypes


def repeat_per_eye(values):
    return np.repeat(np.asarray(values), 2)


@pytest.fixture
def run_associate(tmp_path, capsys):
    def run_command(images, phenotypes, *flags, **csv_options):
        images.to_csv(tmp_path / "biomarkers.csv", index=False)
        paths = [str(tmp_path / "biomarkers.csv")]
        if phenotypes is not None:
            phenotypes.to_csv(tmp_path / "phenotypes.csv", index=False, **csv_options)
            paths.append(str(tmp_path / "phenotypes.csv"))
        if main(["associate", *paths, "--out", str(tmp_path), *flags]):
            return capsys.readouterr().err
        return pd.read_csv(tmp_path / "associations.csv").set_index("biomarker")

    return run_command


def test_associate_recovers_simulated_effect_and_adjusts_for_age(run_associate, tmp_path):
    images, phenotypes = simulate_cohort(patient_count=1500)
    images["crae"] -= 6 * repeat_per_eye(phenotypes["group"] == "Diabetes")
    images["crve"] += 0.8 * repeat_per_eye(phenotypes["age"])
    results = run_associate(images, phenotypes, "--exposure", "group")
    assert set(results["exposure"]) == {"group: diabetes vs healthy"}
    assert results.loc["crae", "low"] < -6 < results.loc["crae", "high"] < -4
    assert results.loc["crve", "low"] < 0 < results.loc["crve", "high"]
    assert results.loc["crae", ["images", "persons"]].tolist() == [3000, 1500]
    assert (tmp_path / "forest.png").read_bytes().startswith(b"\x89PNG")
    assert (
        run_associate(images, phenotypes, "--exposure", "group", "--without", "age").loc["crve", "q"] < 1e-6
    )


def test_associate_controls_false_positive_rate_under_null(run_associate):
    results = pd.concat(
        run_associate(*simulate_cohort(seed, 150, ANATOMICAL_BIOMARKERS)) for seed in range(5)
    )
    assert len(results) > 1400
    assert (results["p"] < 0.05).mean() == pytest.approx(0.05, abs=0.017)
    assert (results["q"] < 0.05).mean() < 0.005


def test_associate_adjusts_for_scale_source(run_associate):
    images, phenotypes = simulate_cohort()
    has_dicom_scale = repeat_per_eye((phenotypes["group"] == "Diabetes") ^ (phenotypes.index % 5 == 0))
    images["scale_source"], images["crae"] = (
        np.where(has_dicom_scale, "dicom", "anatomy"),
        images["crae"] + 30 * has_dicom_scale,
    )
    assert abs(run_associate(images, phenotypes, "--exposure", "group").loc["crae", "beta"]) < 4
    images["scale_source"] = np.where(repeat_per_eye(phenotypes["group"] == "Diabetes"), "dicom", "anatomy")
    assert "collinear with the covariates" in run_associate(images, phenotypes, "--exposure", "group")


def test_associate_stratifies_by_eye_and_filters_by_vessel_type(run_associate):
    images, phenotypes = simulate_cohort()
    images["crae"] += 5 * repeat_per_eye(phenotypes["hba1c"]) * (images["eye"] == "left")
    results = run_associate(images, phenotypes, "--exposure", "hba1c", "--by", "eye", "--vessel", "artery")
    assert results.set_index("eye")["beta"].to_dict() == pytest.approx({"left": 5, "right": 0}, abs=1.5)


def test_associate_uses_export_conditions_and_escapes_formulas(run_associate):
    images, phenotypes = simulate_cohort()
    export = images.merge(phenotypes).assign(**{"condition_$a^$": repeat_per_eye(phenotypes.index % 2)})
    assert set(run_associate(export, None)["exposure"]) == {"condition_$a^$"}
    phenotypes.loc[0, "patient_id"], images.loc[:1, "patient_id"] = "=1+1", "'=1+1"
    results = run_associate(images, phenotypes.rename(columns={"hba1c": "=1+1"}), "--exposure", "=1+1")
    assert results.loc["crae", ["exposure", "persons"]].tolist() == ["'=1+1", 300]


def test_associate_reads_semicolon_csv_with_decimal_commas(run_associate):
    images, phenotypes = simulate_cohort()
    renamed_phenotypes = phenotypes.rename(
        columns={"patient_id": "Patient ID", "age": "Age (years)", "sex": "Gender"}
    )
    assert run_associate(images, renamed_phenotypes, sep=";", decimal=",", encoding="utf-8-sig").equals(
        run_associate(images, phenotypes)
    )


def test_associate_omits_estimate_for_small_group(run_associate):
    images, phenotypes = simulate_cohort()
    phenotypes.loc[:4, "group"] = "IFG"
    results = run_associate(images, phenotypes, "--exposure", "group", "--biomarkers", "crae").set_index(
        "exposure"
    )
    assert results["p"].isna().to_dict() == {
        "group: diabetes vs healthy": False,
        "group: ifg vs healthy": True,
    }


@pytest.mark.parametrize(
    ("corrupt_table", "expected_message"),
    [
        (lambda phenotypes: phenotypes.drop(columns="age"), "--without age"),
        (
            lambda phenotypes: phenotypes.assign(patient_id=phenotypes["patient_id"].astype(int)),
            "No patient_id",
        ),
        (lambda phenotypes: pd.concat([phenotypes, phenotypes[:1].assign(age=20)]), "Line 302"),
        (lambda phenotypes: phenotypes.assign(hba1c=["<4", *phenotypes["hba1c"][1:]]), "'<4'"),
        (lambda phenotypes: phenotypes.assign(hba1c="1,234").assign(age="1,234"), "'1,234'"),
        (lambda phenotypes: phenotypes.drop(columns="patient_id"), "header row"),
    ],
)
def test_associate_rejects_invalid_phenotype_table(run_associate, corrupt_table, expected_message):
    images, phenotypes = simulate_cohort()
    assert expected_message in run_associate(images, corrupt_table(phenotypes))


def test_associate_reports_required_and_actual_group_sizes(run_associate, capsys):
    images, phenotypes = simulate_cohort(patient_count=24)
    phenotypes["group"] = ["diabetes"] * 12 + ["healthy"] * 12
    images.loc[:9, "crae"] = np.nan
    expected_reason = (
        "Too few patients: each group needs 10; this group has 7 and the reference group has 12."
    )
    for option in ("--exposure", "--outcome"):
        results = run_associate(images, phenotypes, option, "group")
        assert results["missing"].dropna().to_dict() == {"crae": expected_reason}
        stderr = capsys.readouterr().err
        assert (
            f"1 of 2 rows have no estimate:\n  1 for group: diabetes vs healthy. {expected_reason}" in stderr
        )
        assert "Add patients" in stderr


@pytest.mark.parametrize(
    ("patient_count", "column_values", "expected_message"),
    [
        (13, {}, "the model needs 14 (10 more than its 4 coefficients), and has 13"),
        (
            24,
            {"hba1c": [6] * 20 + [7] * 4},
            "needs 10 whose exposure differs from its most frequent value (6), and has 4",
        ),
    ],
)
def test_associate_reports_required_sample_size(
    run_associate, patient_count, column_values, expected_message
):
    images, phenotypes = simulate_cohort(patient_count=patient_count)
    assert expected_message in run_associate(
        images, phenotypes.assign(**column_values), "--exposure", "hba1c"
    )


@pytest.mark.parametrize("option", ["--exposure", "--outcome"])
def test_associate_reports_biomarker_without_values(run_associate, option):
    images, phenotypes = simulate_cohort()
    results = run_associate(images.assign(crae=np.nan), phenotypes, option, "group")
    assert "none has the biomarker" in results.loc["crae", "missing"]


def test_associate_outcome_recovers_odds_ratio_and_adjusts_for_age(run_associate, tmp_path):
    images, phenotypes = simulate_cohort(patient_count=3000)
    rng = np.random.default_rng(1)
    z_scores = rng.normal(size=3000)
    log_odds = np.log(2) * z_scores + 0.05 * (phenotypes["age"] - 60)
    phenotypes["stroke"] = np.where(rng.logistic(size=3000) < log_odds, "yes", "no")
    images["crae"] = repeat_per_eye(150 + 12 * z_scores)
    images["crve"] += 0.8 * repeat_per_eye(phenotypes["age"])
    results = run_associate(images, phenotypes, "--outcome", "stroke")
    assert 1.7 < results.loc["crae", "low"] < 2 < results.loc["crae", "high"] < 2.3
    assert results.loc["crae", "sd"] == pytest.approx(12, rel=0.05)
    assert results.loc["crae", "cases"] == (phenotypes["stroke"] == "yes").sum()
    assert results.loc["crve", "low"] < 1 < results.loc["crve", "high"]
    assert (tmp_path / "forest.png").read_bytes().startswith(b"\x89PNG")
    assert (
        run_associate(images, phenotypes, "--outcome", "stroke", "--without", "age").loc["crve", "q"] < 1e-6
    )


def test_associate_outcome_interval_is_unchanged_by_duplicate_images(run_associate):
    images, phenotypes = simulate_cohort()
    expected, actual = (
        run_associate(table, phenotypes, "--outcome", "group")[["odds_ratio", "low", "high"]].to_numpy()
        for table in (images, pd.concat([images] * 4))
    )
    assert actual == pytest.approx(expected, rel=0.005)


def test_associate_outcome_compares_each_group_with_reference_only(run_associate):
    images, phenotypes = simulate_cohort()
    phenotypes["grade"] = phenotypes.index % 3
    images["crae"] += 9 * repeat_per_eye(phenotypes["grade"] == 2)
    options = ("--outcome", "grade", "--biomarkers", "crae")
    assert "Pass --reference" in run_associate(images, phenotypes, *options)
    results = run_associate(images, phenotypes, *options, "--reference", "0").set_index("outcome")
    assert (results["low"] > 1).to_dict() == {"grade: 1 vs 0": False, "grade: 2 vs 0": True}
    assert results[["persons", "cases"]].to_numpy().tolist() == [[200, 100]] * 2


def test_associate_outcome_omits_estimate_under_separation(run_associate):
    images, phenotypes = simulate_cohort()
    is_case = repeat_per_eye(phenotypes["group"] == "Diabetes")
    is_selected_case = is_case & (images.index < 200)
    for table in (
        images.assign(crae=images["crae"] + 100 * is_case),
        images.assign(crae=150 + is_selected_case),
        images.assign(scale_source=np.where(is_case, "dicom", "anatomy")),
    ):
        assert "separates the groups" in run_associate(
            table, phenotypes, "--outcome", "group", "--biomarkers", "crae"
        )

    # A covariate level that has only cases leaves the estimate from the remaining images valid.
    table = images.assign(scale_source=np.where(is_selected_case, "dicom", "anatomy"))
    expected, actual = (
        run_associate(rows, phenotypes, "--outcome", "group").loc["crae"]
        for rows in (table[~is_selected_case], table)
    )
    assert np.log(actual["odds_ratio"]) / actual["sd"] == pytest.approx(
        np.log(expected["odds_ratio"]) / expected["sd"], rel=0.001
    )


def test_associate_rejects_exposure_with_outcome(run_associate):
    assert "cannot be combined" in run_associate(
        *simulate_cohort(), "--exposure", "hba1c", "--outcome", "group"
    )


def test_associate_requires_choice_between_id_columns(run_associate):
    images, phenotypes = simulate_cohort()
    phenotypes = phenotypes.rename(columns={"patient_id": "Study ID"}).assign(ID=range(len(phenotypes)))
    assert "'Study ID', 'ID' could each hold" in run_associate(images, phenotypes, "--exposure", "group")
    results = run_associate(images, phenotypes, "--exposure", "group", "--id-column", "Study ID")
    assert set(results["persons"]) == {len(phenotypes)}
