"""Statistics of a clinic's visits, in total and by site, camera and month. See docs/statistics.md."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from operator import attrgetter
from typing import Annotated, get_args

from pydantic import Field

from retina_core.outcome import Outcome
from retina_screening.db.database import Database
from retina_screening.db.models import ApiKey
from retina_screening.db.visit_summaries import VisitCounts, VisitGroup, fetch_groups
from retina_screening.rules.medians import compute_median
from retina_screening.rules.proportions import Proportion
from retina_screening.services.sites import list_sites

_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class GradingTime:
    """The time from the arrival of a visit's last image to its first review."""

    visits: Annotated[int, Field(description="The number of visits in the median.")]
    median_hours: Annotated[float | None, Field(description="Null if `visits` is 0.")]


@dataclass(frozen=True)
class VisitStatistics:
    """The statistics of a group of visits."""

    visits: Annotated[int, Field(description="The number of visits.")]
    outcomes: Annotated[dict[Outcome, int], Field(description="The number of visits with each outcome.")]
    needs_grading: Annotated[int, Field(description="The number of visits in the grading queue.")]
    open_referrals: Annotated[int, Field(description="Open referrals, for disease or as ungradable.")]
    overdue_referrals: Annotated[int, Field(description="Open referrals that are past their due date.")]
    ungradable: Annotated[Proportion, Field(description="Of the analysed visits, those that lack a view.")]
    time_to_grade: Annotated[GradingTime, Field(description="Counts only visits with a review.")]
    sensitivity: Annotated[
        Proportion, Field(description="Of the visits that graders referred, those that the model flagged.")
    ]
    specificity: Annotated[
        Proportion, Field(description="Of the visits that graders cleared, those that the model cleared.")
    ]


@dataclass(frozen=True)
class ProgrammeStatistics:
    """The statistics of the selected visits. An unknown site or camera has the empty string as its key."""

    total: Annotated[VisitStatistics, Field(description="The statistics of all selected visits.")]
    by_site: Annotated[dict[str, VisitStatistics], Field(description="By the name of the site.")]
    by_camera: Annotated[dict[str, VisitStatistics], Field(description="By the camera's make and model.")]
    by_month: Annotated[dict[str, VisitStatistics], Field(description="By month, as `YYYY-MM`.")]


@dataclass(frozen=True)
class StatisticsFilter:
    """Conditions that a visit must all satisfy. Dates are inclusive, and None means no restriction."""

    start_date: date | None = None
    end_date: date | None = None
    site: str | None = None


def compute_statistics(
    database: Database, api_key: ApiKey, visit_filter: StatisticsFilter
) -> ProgrammeStatistics:
    """Compute the statistics of the clinic's visits that satisfy `visit_filter`."""
    site_names = _select_site_names(database, api_key, visit_filter.site)
    start_date, end_date = visit_filter.start_date or date.min, visit_filter.end_date or date.max
    with database.read_session() as session:
        groups = fetch_groups(session.connection(), api_key.clinic_id, start_date, end_date, site_names)
    if api_key.role == "grade":
        groups = list(map(_hide_first_grading, groups))
    today = api_key.clinic.get_today()
    return ProgrammeStatistics(
        total=_summarize_visits(groups, today),
        by_site=_summarize_by_key(groups, attrgetter("site_name"), today),
        by_camera=_summarize_by_key(groups, attrgetter("camera"), today),
        by_month=_summarize_by_key(groups, attrgetter("month"), today),
    )


def _select_site_names(database: Database, api_key: ApiKey, site_name: str | None) -> list[str] | None:
    """Return the sites whose visits count, or None for all. No site scope applies to the summaries."""
    if api_key.site_ids is None:
        return None if site_name is None else [site_name]
    return [site.name for site in list_sites(database, api_key) if site_name in (None, site.name)]


def _hide_first_grading(group: VisitGroup) -> VisitGroup:
    """Count visits that await a second grading as `review`, since a small count would disclose the first."""
    if not group.awaits_second_grading:
        return group
    visit_count = sum(_count_outcomes(VisitCounts(*group.counts)).values())
    counts = VisitCounts(review=visit_count, needs_grading=visit_count)
    return group._replace(counts=counts, referral_due_ordinals=())


def _count_outcomes(counts: VisitCounts) -> dict[Outcome, int]:
    return {outcome: getattr(counts, outcome) for outcome in get_args(Outcome)}


def _summarize_by_key(
    groups: Sequence[VisitGroup], get_key: Callable[[VisitGroup], str], today: date
) -> dict[str, VisitStatistics]:
    groups_by_key = defaultdict(list)
    for group in groups:
        groups_by_key[get_key(group)].append(group)
    return {key: _summarize_visits(groups_by_key[key], today) for key in sorted(groups_by_key)}


def _summarize_visits(groups: Sequence[VisitGroup], today: date) -> VisitStatistics:
    counts = VisitCounts(*map(sum, zip(*(group.counts for group in groups), strict=True)))
    outcomes, today_ordinal = _count_outcomes(counts), today.toordinal()
    due_ordinals = [group.referral_due_ordinals for group in groups]
    durations = [group.seconds_to_grade for group in groups]
    median_seconds = compute_median(durations)
    return VisitStatistics(
        visits=sum(outcomes.values()),
        outcomes=outcomes,
        needs_grading=counts.needs_grading,
        open_referrals=sum(map(len, due_ordinals)),
        overdue_referrals=sum(bisect_left(ordinals, today_ordinal) for ordinals in due_ordinals if ordinals),
        ungradable=Proportion.from_counts(counts.ungradable, counts.screened),
        time_to_grade=GradingTime(
            sum(map(len, durations)),
            None if median_seconds is None else round(median_seconds / _SECONDS_PER_HOUR, 2),
        ),
        sensitivity=Proportion.from_counts(
            counts.true_positives, counts.true_positives + counts.false_negatives
        ),
        specificity=Proportion.from_counts(
            counts.true_negatives, counts.true_negatives + counts.false_positives
        ),
    )
