"""Resumption of a checkpoint by the same run, and by other runs."""

from dataclasses import replace

import pytest

from retina_core.exceptions import InputError
from retina_core.training.run_identity import claim_checkpoint
from tests.support.datasets import make_sample

SAMPLE = make_sample(dr_grade=1)
OPTIONS = {"seed": 0, "inputs": ["age"]}


@pytest.fixture
def checkpoint_path(tmp_path):
    path = tmp_path / "retinopathy.checkpoint"
    claim_checkpoint(path, [SAMPLE], OPTIONS)
    path.write_bytes(b"weights")
    return path


def test_claim_checkpoint_resumes_after_dataset_moves(checkpoint_path, tmp_path):
    claim_checkpoint(checkpoint_path, [replace(SAMPLE, path=tmp_path / SAMPLE.path.name)], OPTIONS)
    assert checkpoint_path.read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("sample", "options", "expected_flag"),
    [
        (replace(SAMPLE, dr_grade=2), OPTIONS, "--data"),
        (SAMPLE, OPTIONS | {"seed": 1}, "--seed"),
        (SAMPLE, OPTIONS | {"backbone": "resnet18"}, "--backbone"),
        (SAMPLE, {"seed": 0}, "--inputs"),
    ],
)
def test_claim_checkpoint_rejects_other_run_until_deleted(checkpoint_path, sample, options, expected_flag):
    with pytest.raises(InputError, match=expected_flag):
        claim_checkpoint(checkpoint_path, [sample], options)
    checkpoint_path.unlink()
    claim_checkpoint(checkpoint_path, [sample], options)
