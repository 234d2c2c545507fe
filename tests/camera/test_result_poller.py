from types import SimpleNamespace

import pytest

from retina_camera.api_client import AnalysisProgress, VisitProgress
from retina_camera.result_poller import _PendingImage, _print_advice


@pytest.mark.parametrize(
    ("visit", "expected_lines"),
    [
        (VisitProgress("complete", None, None), ["good: left eye", "DONE: patient P1 may leave."]),
        (VisitProgress("waiting", None, None), ["good: left eye", "wait: patient P1"]),
        (
            VisitProgress("retake", None, "No picture."),
            ["good: left eye", "photograph. Right eye: No picture."],
        ),
        (
            VisitProgress("retake", "No macula.", None),
            ["RETAKE: left eye of patient P1 (a.jpg): No macula.", "STAY"],
        ),
    ],
)
def test_print_advice_reports_visit_status(visit, expected_lines, capsys):
    image = _PendingImage(SimpleNamespace(name="a.jpg"), "id", "P1")
    _print_advice(image, AnalysisProgress("analysed", "left", None, visit), high_priority=True)
    lines = capsys.readouterr().out.replace("\a", "").splitlines()
    assert all(expected in line for expected, line in zip(expected_lines, lines, strict=True))
