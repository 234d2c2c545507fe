"""Tests of the combined coverage of one eye's images."""

from retina_core.coverage import RETINAL_PARTS, format_coverage_advice, list_missing_parts
from retina_core.result import Coverage
from tests.support.results import make_gradable_result


def make_partial_result(*missing_parts, macular_grade=0):
    parts = {part: float(part not in missing_parts) for part in RETINAL_PARTS}
    coverage = Coverage(readable_fraction=0.7, parts=parts, missing_parts=missing_parts)
    return make_gradable_result(macular_grade=macular_grade, coverage=coverage)


def test_list_missing_parts_combines_images():
    upper_missing = make_partial_result("superior_arcade", "disc")
    assert list_missing_parts([]) == list(RETINAL_PARTS)
    assert list_missing_parts([upper_missing, make_partial_result("macula", "disc")]) == ["disc"]
    assert list_missing_parts([upper_missing, make_partial_result("inferior_arcade")]) == []


def test_list_missing_parts_requires_macular_grade():
    assert list_missing_parts([make_partial_result(macular_grade=None)]) == ["macula"]


def test_list_missing_parts_keeps_criterion_of_pipeline_version_1():
    assert list_missing_parts([make_gradable_result(coverage=None)]) == []
    assert "macula" in list_missing_parts([make_gradable_result(macular_grade=None, coverage=None)])


def test_format_coverage_advice_names_each_part():
    assert format_coverage_advice(["disc"]).startswith("The optic disc is not")
    assert format_coverage_advice(RETINAL_PARTS[:3]).startswith(
        "The macula, the optic disc and the upper vessel arcade are not"
    )
