"""Double grading: a first grader, a blind second grader, and a third if the two disagree."""

import json

from sqlalchemy import ColumnElement, Text, cast

from retina_core.exceptions import ConflictError, InputError
from retina_core.outcome import REFERRAL_OUTCOMES, ScreeningDecision
from retina_screening.db.models import ApiKey, Review, ScreeningPolicy, Visit
from retina_screening.enums import GradingStage

STAGE_REASONS: dict[GradingStage, str] = {
    "second": "A second grader must grade this visit.",
    "arbitration": "Two graders disagree. A third must grade this visit.",
}


def get_signer_name(api_key: ApiKey) -> str:
    """Return the key's owner, or a name derived from its id if it has none."""
    return api_key.owner or f"Key {api_key.id.hex[:8]}"


def is_blinded(visit: Visit, api_key: ApiKey) -> bool:
    """Return whether the first grading of `visit` is hidden from `api_key`."""
    is_other_grader = api_key.role == "grade" and get_signer_name(api_key) not in visit.grader_names
    return visit.next_stage == "second" and is_other_grader


def build_blinded_condition(api_key: ApiKey | None, policy: ScreeningPolicy) -> ColumnElement[bool] | None:
    """Return `is_blinded` as a condition on `Visit`, or None if lists hide nothing from `api_key`."""
    if api_key is None or api_key.role != "grade" or not policy.second_grading:
        return None
    has_graded = cast(Visit.grader_names, Text).contains(
        json.dumps(get_signer_name(api_key)), autoescape=True
    )
    return Visit.next_stage.is_not_distinct_from("second") & ~has_graded


def get_visible_decision(visit: Visit, api_key: ApiKey) -> ScreeningDecision:
    """Return the visit's decision, or `review` for a grader from whom the first grading is hidden."""
    return (
        ScreeningDecision("review", [STAGE_REASONS["second"]])
        if is_blinded(visit, api_key)
        else visit.decision
    )


def get_stage(visit: Visit, api_key: ApiKey, *, has_decision: bool) -> GradingStage | None:
    """Return the stage that a review by `api_key` performs in the visit's unfinished double grading."""
    if not has_decision:
        if is_blinded(visit, api_key):
            raise InputError("A second grading requires `outcome`, or `left` and `right`.")
        return None
    if get_signer_name(api_key) not in visit.grader_names:
        return visit.next_stage
    if visit.next_stage == "arbitration":
        raise ConflictError("You have already graded this visit. A third grader must arbitrate.")
    return "first"  # the first grader corrects their own grading


def assign_stages(review: Review, visit: Visit, policy: ScreeningPolicy) -> None:
    """Set `next_stage` of a review that is not yet in `visit.reviews`, and `stage` if it starts a round."""
    if review.stage == "second":
        first_review = next(
            earlier_review for earlier_review in reversed(visit.reviews) if earlier_review.stage == "first"
        )
        review.next_stage = None if _is_in_agreement(first_review, review) else "arbitration"
    elif review.stage is None and visit.next_stage:
        review.next_stage = visit.next_stage
    elif review.stage != "arbitration":
        is_unchanged = visit.reviewed and (visit.outcome, visit.urgent) == (review.outcome, review.urgent)
        is_selected = review.outcome in REFERRAL_OUTCOMES or (
            review.outcome == "no_referral" and visit.is_sampled
        )
        if policy.second_grading and is_selected and (review.stage == "first" or not is_unchanged):
            review.stage, review.next_stage = "first", "second"


def _is_in_agreement(first_review: Review, second_review: Review) -> bool:
    graded_eyes = first_review.gradings.keys() & second_review.gradings.keys()
    return (first_review.outcome, first_review.urgent) == (
        second_review.outcome,
        second_review.urgent,
    ) and all(first_review.gradings[eye] == second_review.gradings[eye] for eye in graded_eyes)
