"""Bulk generation of a synthetic clinic. Each patient has three yearly visits with one image each."""

import random
from collections import defaultdict
from datetime import datetime, time, timedelta
from itertools import batched
from types import SimpleNamespace
from uuid import UUID

from sqlalchemy import insert, text

from retina_core.biomarkers.catalogue import CATALOGUE
from retina_screening.db.models import (
    Analysis,
    Event,
    Image,
    Patient,
    Site,
    Visit,
    VisitFact,
    VisitFlag,
    WorklistEntry,
)
from retina_screening.db.search_text import build_search_text
from retina_screening.db.transactions import clinic_transaction
from retina_screening.enums import WorklistPriority
from retina_screening.rules.referral_deadlines import compute_due_date
from retina_screening.services.results import summarize_result
from retina_screening.services.visit_facts import compute_flags
from tests.support.results import NORMAL_RESULT, make_gradable_result

VISITS_PER_PATIENT, SITE_COUNT, CAMERA_COUNT = 3, 10, 4
OUTCOME_WEIGHTS = {"refer": 8, "refer_ungradable": 2, "retake": 3, "no_referral": 87}
GRADING_BACKLOG_DAYS = 14
CLOSED_REFERRAL_FRACTION = 0.97  # of the referrals that are older than 91 days
REVIEWED_CLEARANCE_FRACTION = 0.1
COMPLETE_RESULT = make_gradable_result(
    biomarkers={name: round(100 + index / 7, 3) for index, name in enumerate(CATALOGUE)}
)
_SYLLABLES = ("an", "bé", "co", "du", "el", "fa", "gö", "hi", "ka", "lu", "mo", "ña", "or", "ri", "su", "ta")


def populate_clinic(database, clinic, patient_count, *, with_biomarkers):
    """Insert the patients into `clinic`. Without `with_biomarkers`, the database is much smaller."""
    rng = random.Random(0)
    result = COMPLETE_RESULT if with_biomarkers else NORMAL_RESULT
    analysis_values = {
        "parameters": {},
        "status": "analysed",
        "priority": 0,
        "result_summary": summarize_result(result) if with_biomarkers else None,
        "result": result.model_dump(mode="json") if with_biomarkers else None,
    }
    with clinic_transaction(database, clinic.id) as session:
        connection = session.connection()
        if connection.dialect.name == "sqlite":
            connection.execute(text("PRAGMA cache_size = -1000000"))  # KiB; random ids touch every index page
        sites = [{"clinic_id": clinic.id, "name": f"Site {index}"} for index in range(SITE_COUNT)]
        connection.execute(insert(Site), sites)
        for patient_indices in batched(range(patient_count), 1000, strict=False):
            rows_by_model = defaultdict(list)
            for patient_index in patient_indices:
                for model, row in _iterate_patient_rows(clinic, patient_index, rng):
                    rows_by_model[model].append(row | {"clinic_id": clinic.id})
            for model, rows in rows_by_model.items():
                connection.execute(insert(model), rows)
            analysis_rows = [{"image_id": row["id"]} | analysis_values for row in rows_by_model[Image]]
            connection.execute(insert(Analysis), analysis_rows)
    if database.engine.dialect.name == "postgresql":  # instead of waiting for autovacuum
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))


def _iterate_patient_rows(clinic, patient_index, rng):
    """Yield the model and the column values of each row of one patient."""
    patient_id, identifier = _generate_id(rng), f"{patient_index:07}"
    name = " ".join("".join(rng.choices(_SYLLABLES, k=length)).title() for length in (2, 3))
    yield (
        Patient,
        {
            "id": patient_id,
            "identifier": identifier,
            "name": name,
            "search_text": build_search_text(identifier, name),
            "conditions": ["IGT"],
        },
    )
    site_index, latest_age_days, today = rng.randrange(SITE_COUNT), rng.randrange(400), clinic.get_today()
    shared_values = {"patient_id": patient_id, "site": f"Site {site_index}"}
    camera = f"Camera {site_index % CAMERA_COUNT}"
    for years in reversed(range(VISITS_PER_PATIENT)):
        image_id, age_days = _generate_id(rng), latest_age_days + 365 * years
        visit = _generate_visit(rng, today - timedelta(age_days), age_days)
        image = {"id": image_id, "sha256": image_id.hex, "frame": 0, "file_name": "", "eye": "left"}
        image |= {"candidate_patient_ids": [], "captured_at": datetime.combine(visit.start_date, time())}
        yield Image, image | shared_values | {"device": camera}
        yield Visit, vars(visit) | shared_values | {"image_ids": [str(image_id)]}
        fact = _generate_fact(rng, visit) | {"site": shared_values["site"], "camera": camera}
        yield VisitFact, fact | {"awaits_retake": years == 0 and visit.outcome == "retake"}
        event = {"id": _generate_id(rng), "type": "visit.updated", "visit_id": visit.id, "visit_version": 1}
        event |= {"outcome": visit.outcome, "urgent": False, "report_status": "final"}
        yield Event, event | shared_values | {"sequence": (patient_index + 1) * VISITS_PER_PATIENT - years}
    has_recall = visit.closed or (visit.outcome in ("no_referral", "retake"))
    entry = {
        "visit_id": visit.id,
        "visit_date": visit.start_date,
        "priority_rank": int(WorklistPriority.CLOSED) if visit.closed else visit.priority_rank,
        "outcome": visit.outcome,
        "reviewed": visit.reviewed,
        "recall_date": visit.start_date + timedelta(365) if has_recall else None,
    }
    yield WorklistEntry, entry | shared_values


def _generate_visit(rng, visit_date, age_days):
    [outcome] = rng.choices(list(OUTCOME_WEIGHTS), OUTCOME_WEIGHTS.values())
    is_referral = outcome.startswith("refer")
    is_selected = is_referral or rng.random() < REVIEWED_CLEARANCE_FRACTION
    needs_grading = is_selected and age_days < GRADING_BACKLOG_DAYS
    return SimpleNamespace(
        id=str(_generate_id(rng)),
        start_date=visit_date,
        end_date=visit_date,
        version=1,
        outcome=outcome,
        urgent=False,
        reasons=["A synthetic reason."],
        automatic_decision={"outcome": outcome if rng.random() < 0.9 else "review"},
        priority_rank=int(WorklistPriority[outcome.upper()]),
        reviewed=is_selected and not needs_grading,
        needs_grading=needs_grading,
        closed=is_referral and age_days > 91 and rng.random() < CLOSED_REFERRAL_FRACTION,
        next_stage=None,
        capture_state="retake" if outcome == "retake" else "complete",
    )


def _generate_fact(rng, visit):
    flags = compute_flags(visit)
    return {
        "visit_id": visit.id,
        "start_date": visit.start_date,
        "outcome": visit.outcome,
        "flags": int(flags),
        "referral_due_date": compute_due_date(visit) if VisitFlag.OPEN_REFERRAL in flags else None,
        "seconds_to_grade": rng.randrange(GRADING_BACKLOG_DAYS * 86_400) if visit.reviewed else None,
    }


def _generate_id(rng):
    return UUID(int=rng.getrandbits(128), version=4)
