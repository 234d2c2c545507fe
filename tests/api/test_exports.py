"""The cohort export."""

import csv
import io
import random

import pytest

from retina_cli.main import main
from retina_core.table import COLUMNS
from retina_screening.services.exports import PATIENT_BATCH_SIZE
from tests.support.api_calls import (
    assert_success,
    build_patient_path,
    make_jpeg,
    post_batch,
    post_patient_list,
)
from tests.support.results import make_gradable_result


def read_export(client, name="biomarkers"):
    response = client.get(f"/v1/exports/{name}.csv")
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(response.text)))


def test_export_escapes_formulas_and_dictionary_defines_every_column(admin_client, clinic_driver):
    [image_id] = clinic_driver.upload_images("=1+1", "2024-03-01", left=make_gradable_result(grade=2))
    clinic_driver.upload_images("a,b", "2024-03-01", right=None)
    assert_success(post_batch(admin_client, {"held.jpg": make_jpeg()}))
    record = {"birth_date": "1974-03-01", "sex": "m", "conditions": ["T2DM", "=1+1", "<b>"]}
    assert (
        assert_success(admin_client.put(build_patient_path("=1+1"), json=record))["conditions"]
        == record["conditions"]
    )
    assert_success(
        admin_client.post(f"/v1/images/{image_id}/analyses")
    )  # the previous result is still exported

    rows = {row["patient_id"]: row for row in read_export(admin_client)}
    assert rows.keys() == {"'=1+1", "a,b"}
    expected = {"image": image_id, "age": "50.0", "sex": "male", "crae": "150.0", "retinopathy_grade": "2"}
    assert (
        rows["'=1+1"].items()
        >= (expected | {"condition_type_2_diabetes": "1", "condition_=1+1": "1"}).items()
    )
    assert (
        rows["a,b"].items() >= {"status": "queued", "eye": "right", "crae": "", "condition_<b>": ""}.items()
    )
    dictionary = read_export(admin_client, "dictionary")
    assert [entry["name"] for entry in dictionary] == list(rows["a,b"]) and set(COLUMNS) < set(rows["a,b"])
    assert [entry["name"] for entry in dictionary if not entry["definition"]] == []


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_associate_recovers_simulated_effect_from_export(admin_client, tmp_path, clinic_driver):
    rng, lines = random.Random(0), ["id,dob,sex,condition_hypertension"]
    patient_count = PATIENT_BATCH_SIZE + 2
    for index in range(patient_count):
        lines.append(f"{index:03},{rng.randint(1940, 1980)}-01-01,{rng.choice('fm')},{index % 2}")
        clinic_driver.upload_images(
            f"{index:03}",
            "2024-03-01",
            left=make_gradable_result(biomarkers={"crae": rng.gauss(150 - 10 * (index % 2), 2)}),
        )
    assert_success(post_patient_list(admin_client, "\n".join(lines).encode()))
    (tmp_path / "export.csv").write_bytes(admin_client.get("/v1/exports/biomarkers.csv").content)
    assert (
        main(["associate", str(tmp_path / "export.csv"), "--biomarkers", "crae", "--out", str(tmp_path)]) == 0
    )
    [association] = csv.DictReader((tmp_path / "associations.csv").read_text().splitlines())
    assert (association["exposure"], int(association["persons"])) == ("condition_hypertension", patient_count)
    assert float(association["beta"]) == pytest.approx(-10, abs=1.5)
