"""Migration of visits. The data file holds rows that release 0.1.0 stored, and what its API served."""

import json
import lzma
from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path
from unittest.mock import Mock
from uuid import UUID

import pytest
from alembic import command
from sqlalchemy import delete, insert

from retina_screening.db import transactions
from retina_screening.db.database import Database, create_alembic_config
from retina_screening.db.models import VisitFact
from retina_screening.services import visit_upgrade
from tests.screening.test_migrations import reflect_tables
from tests.support.api_calls import assert_success, get_report
from tests.support.results import ClinicDriver
from tests.support.service import Service
from tests.system.test_releases import select_common_fields

RELEASE_DATA = json.loads(
    lzma.decompress((Path(__file__).parent / "data/release_visits.json.xz").read_bytes())
)
# The patients whose outcome in release 0.1.0 broke an invariant or contradicted their open referral.
CORRECTED_OUTCOMES = {
    "unseen-eye": "retake",
    "corrected-eye": "retake",
    "rejected-image": "refer_ungradable",
    "corrected-modality": "refer",
    "absent-later": "retake",
    "reanalysed": "refer",
    "moved-from": "refer",
}
PARSERS_BY_TYPE = {
    "BOOLEAN": bool,
    "DATE": date.fromisoformat,
    "DATETIME": datetime.fromisoformat,
    "JSON": json.loads,
    "TIMESTAMP": datetime.fromisoformat,
    "UUID": UUID,
}


def parse_row(table, row):
    """Convert the values of a SQLite row to the types of `table`."""
    parsers = {column.name: PARSERS_BY_TYPE.get(type(column.type).__name__) for column in table.columns}
    return {
        name: parsers[name](value) if parsers[name] and value is not None else value
        for name, value in row.items()
    }


@pytest.fixture(scope="module")
def migrated_clinic(create_database_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    database_url = create_database_url() or f"sqlite:///{directory}/release.sqlite"
    database = Database(database_url)
    with database.engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0001")
        for table in reflect_tables(connection):
            for row in RELEASE_DATA["tables"].get(table.name, ()):
                connection.execute(insert(table).values(parse_row(table, row)))
    database.engine.dispose()
    with Service(directory, workers=0, database_url=database_url) as service:
        yield ClinicDriver(service, service.create_client("Test clinic"))


def test_migration_keeps_ids_reviews_referrals_and_valid_outcomes(migrated_clinic):
    for patient_id, expected_visits in RELEASE_DATA["visits"].items():
        visits = get_report(migrated_clinic.client, patient_id)["visits"]
        for visit, expected in zip(visits, expected_visits, strict=True):
            names = {"id", "date", "retake_date", "reviews"}
            if patient_id not in CORRECTED_OUTCOMES:
                names |= {"outcome", "urgent", "reviewed", "closed"}
                assert bool(visit["open_referral"]) == bool(expected["open_referral"]), patient_id
            expected_fields = {name: expected[name] for name in names}
            assert select_common_fields(visit, expected_fields) == expected_fields, patient_id
            if referral := expected["open_referral"]:
                assert (visit["outcome"], visit["urgent"]) == (referral["outcome"], referral["urgent"]), (
                    patient_id
                )
                assert set(referral["reasons"]) <= set(visit["open_referral"]["reasons"]), patient_id


def test_migration_keeps_recall_dates(migrated_clinic):
    recall_dates = {entry["patient_id"]: entry["recall_date"] for entry in migrated_clinic.get_worklist()}
    expected = {
        entry["patient_id"]: entry["recall_date"]
        for entry in RELEASE_DATA["worklist"]
        if entry["recall_date"]
    }
    assert len(expected) == 2 and expected.items() <= recall_dates.items()
    assert recall_dates["retaken"] == "2025-03-12" and recall_dates["no-visit"]


def test_migration_queues_visits_that_broke_an_invariant(migrated_clinic):
    queue = {
        visit["patient_id"]: visit["outcome"] for visit in migrated_clinic.list_visits(needs_grading=True)
    }
    unreviewed_referrals = {
        "urgent": "refer",
        "moved-to": "refer",
        "ungradable": "refer_ungradable",
        "unphotographable": "refer_ungradable",
    }
    assert queue == CORRECTED_OUTCOMES | unreviewed_referrals


def test_migration_resolves_id_of_retake_date(migrated_clinic):
    [visit] = RELEASE_DATA["visits"]["retaken"]
    retake_id = visit["id"].replace("-20240305", "-20240312")
    assert assert_success(migrated_clinic.client.get(f"/v1/visits/{retake_id}"))["id"] == visit["id"]


def test_statistics_count_migrated_visits(migrated_clinic, monkeypatch):
    visits = migrated_clinic.list_visits(limit=1000)
    statistics = assert_success(migrated_clinic.client.get("/v1/statistics"))
    total = statistics["total"]
    assert Counter(total["outcomes"]) == Counter(visit["outcome"] for visit in visits)
    assert total["needs_grading"] == sum(visit["needs_grading"] for visit in visits)
    open_visits = [visit for visit in visits if visit["outcome"].startswith("refer") and not visit["closed"]]
    assert total["open_referrals"] == len(open_visits)
    overdue_visits = [
        visit
        for visit in open_visits
        if (datetime.now(UTC).date() - date.fromisoformat(visit["date"])).days
        > (14 if visit["urgent"] else 91)
    ]
    assert total["overdue_referrals"] == len(overdue_visits) > 0
    released_visits = [visit for visits in RELEASE_DATA["visits"].values() for visit in visits]
    assert total["time_to_grade"]["visits"] == sum(bool(visit["reviews"]) for visit in released_visits)
    assert {site: group["visits"] for site, group in statistics["by_site"].items()} == Counter(
        visit["site"] or "" for visit in visits
    )

    refresh_summaries = Mock(wraps=transactions.refresh_summaries)
    monkeypatch.setattr(transactions, "refresh_summaries", refresh_summaries)
    monkeypatch.setattr(visit_upgrade, "PATIENT_BATCH_SIZE", 7)
    # Migration 0008 leaves this state if the visits were evaluated before it.
    with migrated_clinic.context.database.engine.begin() as connection:
        connection.execute(delete(VisitFact))
        command.upgrade(create_alembic_config(connection), "head")
    assert refresh_summaries.call_count == 1  # for the clinic, not for each patient
    assert assert_success(migrated_clinic.client.get("/v1/statistics")) == statistics
    assert migrated_clinic.list_visits(limit=1000) == visits
