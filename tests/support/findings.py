"""Constructed results with a given retinopathy score."""

from retina_core.result import Exudates, OperatingPoint, Result, Retinopathy, Versions
from retina_core.triage import needs_grading

OPERATING_POINT = OperatingPoint(review=0.1, refer=0.6, urgent=0.2)


def make_scored_result(score, grade=None, severe_score=0, macular_score=None, eye=None):
    grade = 2 * (score >= 0.5) if grade is None else grade
    finding = Retinopathy(
        score=score,
        grade=grade,
        referable=grade >= 2,
        needs_grading=needs_grading(score, OPERATING_POINT),
        severe_score=severe_score,
        operating_point=OPERATING_POINT,
    )
    exudates = Exudates(
        score=macular_score or 0, present=bool(macular_score), macular_grade=2 * bool(macular_score)
    )
    return Result(
        status="analysed",
        modality="colour",
        eye=eye,
        retinopathy=finding,
        exudates=exudates,
        versions=Versions(pipeline="2"),
    )
