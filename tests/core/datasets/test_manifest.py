"""Reading and splitting a dataset directory."""

import subprocess
import sys

import pytest

from retina_core.datasets.manifest import load_dataset, split_by_patient
from retina_core.exceptions import InputError
from tests.support.datasets import make_sample, write_csv


def load_sample(directory, **cells):
    (directory / "image.png").touch()
    row = {"set": "clinic", "id": "1", "split": "test", "image": "image.png"} | cells
    write_csv(directory / "manifest.csv", [row])
    [sample] = load_dataset(directory, "test")
    return sample


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        ("dr_grade", "0", 0),
        ("dr_grade", "2.0", 2),
        ("dr_grade", "", None),
        ("gradable", "0", False),
        ("diabetes", "1.0", True),
        ("diabetes", "NA", None),
        ("age", " 61.5", 61.5),
        ("sex", "F", "female"),
        ("sex", "unknown", None),
        ("eye", "OD", "right"),
        ("modality", "color", "colour"),
        ("quality", "Good", "good"),
    ],
)
def test_load_dataset_parses_cell(tmp_path, column, text, expected):
    assert getattr(load_sample(tmp_path, **{column: text}), column) == expected


@pytest.mark.parametrize(
    ("column", "text"),
    [("dr_grade", "5"), ("dme_grade", "1.5"), ("diabetes", "2"), ("age", "inf"), ("quality", "fair")],
)
def test_load_dataset_names_invalid_cell(tmp_path, column, text):
    with pytest.raises(InputError, match=f"{column} of image.png .*{text}"):
        load_sample(tmp_path, **{column: text})


def test_load_dataset_rejects_missing_image(tmp_path):
    with pytest.raises(InputError, match=r"missing\.png"):
        load_sample(tmp_path, image="missing.png")


def test_load_dataset_reads_point_annotations(tmp_path):
    (tmp_path / "points.csv").write_text(
        "set,id,kind,x,y,degrees,radius\n"
        "clinic,1,crossing,1,2\nclinic,1,bifurcation,3,4\nclinic,2,bifurcation,5,6\n"
        "clinic,1,angle,3,4,70\nclinic,1,disc,0,0,,1\n"
    )
    sample = load_sample(tmp_path)
    points, is_crossing = sample.get_junctions()
    assert (points.tolist(), is_crossing.tolist()) == ([[3, 4], [1, 2]], [False, True])
    assert sample.get_angles().tolist() == [[3, 4, 70]]
    assert sample.get_labelled_mask((2, 3)).tolist() == [[False, False, True], [False, True, True]]


def test_load_mask_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"vessels mask .*missing\.png"):
        load_sample(tmp_path, vessels="missing.png").load_mask("vessels")


def test_split_by_patient_keeps_patients_disjoint():
    samples = [make_sample(image_id=str(index), person=str(index // 2)) for index in range(200)]
    training, validation = split_by_patient(samples, 0.2)
    assert 20 < len(validation) == 200 - len(training) < 60
    assert not {sample.patient_key for sample in training} & {sample.patient_key for sample in validation}


def test_manifest_imports_no_image_library():
    script = "import sys, retina_core.datasets.manifest; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cv2", "PIL", "scipy", "pydicom", "onnxruntime"} & set(modules)
