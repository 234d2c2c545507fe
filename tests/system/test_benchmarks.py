"""The benchmarks' goal lines and their check of the VascX version."""

import os
import sys

import pytest

from benchmarks.against_vascx import check_vascx_version
from benchmarks.goals import MISSED_MARKER, print_metric


@pytest.mark.parametrize(
    ("goal", "is_missed"),
    [
        ({}, False),
        ({"maximum": 2}, False),
        ({"maximum": 1.9}, True),
        ({"minimum": 2}, False),
        ({"minimum": 3}, True),
    ],
)
def test_print_metric_marks_missed_goal(capsys, goal, is_missed):
    print_metric("Ratio", 2.0, **goal)
    assert (MISSED_MARKER in capsys.readouterr().out) == is_missed


def test_check_vascx_version_accepts_only_2_1(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="Cannot run the interpreter"):
        check_vascx_version(os.fspath(tmp_path / "python"))
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    with pytest.raises(SystemExit, match="has no VascX"):
        check_vascx_version(sys.executable)
    metadata_path = tmp_path / "retinalysis_vascx.dist-info" / "METADATA"
    metadata_path.parent.mkdir()
    metadata_path.write_text("Name: retinalysis-vascx\nVersion: 1.4.0\n")
    with pytest.raises(SystemExit, match=r"has VascX 1\.4\.0\. VascX 2\.1 needs Python 3\.12"):
        check_vascx_version(sys.executable)
    metadata_path.write_text("Name: retinalysis-vascx\nVersion: 2.1.0\n")
    check_vascx_version(sys.executable)
