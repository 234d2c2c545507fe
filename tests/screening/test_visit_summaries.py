"""The statistics equal a recount of `visit_facts`, however the facts were changed."""

import random
from dataclasses import asdict
from datetime import date, timedelta
from statistics import median
from typing import get_args
from uuid import uuid4

import pytest
from sqlalchemy import delete, select, update

from retina_core.outcome import Outcome
from retina_screening.db.models import ApiKey, Patient, Visit, VisitFact, VisitFlag
from retina_screening.db.transactions import clinic_transaction
from retina_screening.db.visit_summaries import is_month_consistent, list_months
from retina_screening.rules.proportions import Proportion
from retina_screening.services.clinics import get_clinic
from retina_screening.services.programme_statistics import StatisticsFilter, compute_statistics

# The first, a middle and the last date of months, including a leap day.
DATES = [date(2023, 12, 31), *(date(2024, month, day) for month in (1, 2, 3) for day in (1, 15, 29))]
SITES = [None, "North", "Süd"]


def generate_values(rng, today):
    flags = rng.randrange(2 * max(VisitFlag)) & ~rng.choice(
        [VisitFlag.MODEL_POSITIVE, VisitFlag.MODEL_NEGATIVE]
    )
    flags = flags if flags & VisitFlag.SCREENED else flags & ~VisitFlag.UNGRADABLE
    return {
        "start_date": rng.choice(DATES),
        "site": rng.choice(SITES),
        "camera": rng.choice([None, "A", "B"]),
        "outcome": rng.choice([*get_args(Outcome), "refer", "no_referral"]),
        "flags": int(flags),
        "referral_due_date": today + timedelta(rng.randint(-2, 2))
        if flags & VisitFlag.OPEN_REFERRAL
        else None,
        "seconds_to_grade": rng.choice([None, 0, rng.randrange(10**7), rng.randrange(10**7)]),
    }


def add_patient(session, clinic, rng):
    session.add(patient := Patient(clinic_id=clinic.id, identifier=str(uuid4())))
    dates = {"start_date": DATES[0], "end_date": DATES[0]}
    session.add_all(visits := [Visit(clinic_id=clinic.id, patient=patient, **dates) for _ in range(6)])
    session.flush()
    for visit in visits:
        values = generate_values(rng, clinic.get_today())
        session.add(VisitFact(visit_id=visit.id, clinic_id=clinic.id, awaits_retake=False, **values))


def change_facts(session, clinic, rng):
    """Change facts through the ORM, a bulk statement or a cascade."""
    fact = rng.choice(list_facts(session, clinic))
    match rng.randrange(4):
        case 0:
            for name, value in generate_values(rng, clinic.get_today()).items():
                setattr(fact, name, value)
        case 1:
            statement = update(VisitFact).filter_by(clinic_id=clinic.id, site=fact.site, camera=fact.camera)
            session.execute(statement.values(site=rng.choice(SITES)))
        case 2:
            session.execute(delete(Visit).filter_by(id=fact.visit_id))
        case 3:
            session.execute(delete(Patient).filter_by(id=session.get(Visit, fact.visit_id).patient_id))


def list_facts(session, clinic):
    order = VisitFact.start_date, VisitFact.flags, VisitFact.outcome, VisitFact.seconds_to_grade
    return session.scalars(select(VisitFact).filter_by(clinic_id=clinic.id).order_by(*order)).all()


def recount_facts(facts, today):
    def count_facts(flags, outcome=None):
        return sum(bool(fact.flags & flags) and outcome in (None, fact.outcome) for fact in facts)

    def compute_agreement(outcome, flag):
        total = count_facts(VisitFlag.MODEL_POSITIVE | VisitFlag.MODEL_NEGATIVE, outcome)
        return asdict(Proportion.from_counts(count_facts(flag, outcome), total))

    seconds = [fact.seconds_to_grade for fact in facts if fact.seconds_to_grade is not None]
    return {
        "visits": len(facts),
        "outcomes": {name: sum(fact.outcome == name for fact in facts) for name in get_args(Outcome)},
        "needs_grading": count_facts(VisitFlag.NEEDS_GRADING),
        "open_referrals": count_facts(VisitFlag.OPEN_REFERRAL),
        "overdue_referrals": sum((fact.referral_due_date or today) < today for fact in facts),
        "ungradable": asdict(
            Proportion.from_counts(count_facts(VisitFlag.UNGRADABLE), count_facts(VisitFlag.SCREENED))
        ),
        "time_to_grade": {
            "visits": len(seconds),
            "median_hours": round(median(seconds) / 3600, 2) if seconds else None,
        },
        "sensitivity": compute_agreement("refer", VisitFlag.MODEL_POSITIVE),
        "specificity": compute_agreement("no_referral", VisitFlag.MODEL_NEGATIVE),
    }


def recount_statistics(facts, visit_filter, today):
    facts = [
        fact
        for fact in facts
        if (visit_filter.start_date or date.min) <= fact.start_date <= (visit_filter.end_date or date.max)
        and visit_filter.site in (None, fact.site)
    ]
    key_functions = {
        "by_site": lambda fact: fact.site or "",
        "by_camera": lambda fact: fact.camera or "",
        "by_month": lambda fact: f"{fact.start_date:%Y-%m}",
    }
    return {"total": recount_facts(facts, today)} | {
        name: {
            key: recount_facts([fact for fact in facts if get_key(fact) == key], today)
            for key in set(map(get_key, facts))
        }
        for name, get_key in key_functions.items()
    }


@pytest.mark.usefixtures("admin_client")
def test_statistics_equal_recount_after_random_changes(idle_service, clinic_name):
    rng, database = random.Random(0), idle_service.context.database
    clinic = get_clinic(database, clinic_name)
    api_key = ApiKey(clinic=clinic, clinic_id=clinic.id, role="admin")
    for _ in range(15):
        with clinic_transaction(database, clinic.id) as session:
            add_patient(session, clinic, rng)
        with clinic_transaction(database, clinic.id) as session:
            change_facts(session, clinic, rng)
        with database.read_session() as session:
            facts = list_facts(session, clinic)
        date_ranges = [(None, None), *(rng.choices([None, *DATES], k=2) for _ in range(4))]
        for start_date, end_date in date_ranges:
            visit_filter = StatisticsFilter(start_date, end_date, rng.choice([None, *SITES]))
            actual = asdict(compute_statistics(database, api_key, visit_filter))
            assert actual == recount_statistics(facts, visit_filter, clinic.get_today()), visit_filter
    with clinic_transaction(database, clinic.id) as session:
        connection = session.connection()
        months = list_months(connection, clinic.id)
        assert [is_month_consistent(connection, clinic.id, month) for month in months] == [True] * 4
        session.execute(delete(Patient).filter_by(clinic_id=clinic.id))
    with database.read_session() as session:
        assert list_months(session.connection(), clinic.id) == []
