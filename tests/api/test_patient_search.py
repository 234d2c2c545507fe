"""Search for patients by part of an id or a name."""

import random
from uuid import uuid4

import pytest
from alembic import command
from sqlalchemy import delete, insert, select

from retina_screening.db.database import Database, create_alembic_config
from retina_screening.db.models import Patient
from retina_screening.db.search_index import is_search_index_consistent
from retina_screening.db.search_text import build_search_text
from retina_screening.services import patient_search
from retina_screening.services.clinics import create_clinic
from tests.screening.test_migrations import make_value, reflect_tables
from tests.support.api_calls import assert_problem, assert_success, build_patient_path
from tests.support.stored_data import find_traces

NAMES = {"AB-1001": "Müller, Zoë", "ab_1002": "Łukasz Strauß", "Ж-7": "Οδυσσέας", "50%": "王小明", "X9": None}


def save_patients(client, names):
    for patient_id, name in names.items():
        assert_success(client.put(build_patient_path(patient_id), json={"name": name}))


def test_search_matches_part_of_id_or_name_in_own_clinic(idle_service, clinic_driver):
    save_patients(clinic_driver.client, NAMES)
    save_patients(idle_service.create_client(f"Clinic {uuid4()}"), {"AB-1003": "Müller"})
    for search_text, expected in {
        "100": {"AB-1001", "ab_1002"},
        "zoe MULL": {"AB-1001"},
        "Zoe\u0308, Müller": {"AB-1001"},
        "lukasz strauss": {"ab_1002"},
        "ж-": {"Ж-7"},
        "ΟΔΥΣΣΕΑΣ": {"Ж-7"},
        "小明": {"50%"},
        "%": {"50%"},
        "b_": {"ab_1002"},
        "zoe strauss": set(),
        "none": set(),
        "": set(NAMES),
    }.items():
        assert set(clinic_driver.list_patient_ids(q=search_text)) == expected, search_text
    assert clinic_driver.list_patient_ids(q="100", outcome="refer") == []
    assert "q" in assert_problem(clinic_driver.client.get("/v1/patients?q=%00"), 422)
    page = clinic_driver.client.get("/?q=zoe").raise_for_status().text
    assert "Müller, Zoë" in page and "ab_1002" not in page and "?q=zoe&amp;format=csv" in page


def test_search_follows_renaming_and_merges(clinic_driver):
    save_patients(clinic_driver.client, {"A1": "Ann Old", "B2": None, "C3": None})
    save_patients(clinic_driver.client, {"A1": "Ann New"})
    assert [clinic_driver.list_patient_ids(q=word) for word in ("old", "new")] == [[], ["A1"]]
    for source_id, target_id in (("A1", "B2"), ("B2", "C3")):
        assert_success(clinic_driver.client.post(f"/v1/patients/{source_id}/merge", json={"into": target_id}))
    assert [clinic_driver.list_patient_ids(q=word) for word in ("a1", "new")] == [["C3"], ["C3"]]


def find_identifiers(session, clinic_id, search_text):
    match_patient = patient_search.search_patients(session, clinic_id, search_text)
    return set(
        session.scalars(select(Patient.identifier).where(match_patient(Patient.clinic_id, Patient.id)))
    )


def test_search_equals_scan_after_random_changes(idle_service, monkeypatch):
    """The thresholds are lowered so that the queries use each of the three strategies."""
    monkeypatch.setattr(patient_search, "MAX_SORTED_MATCHES", 3)
    monkeypatch.setattr(patient_search, "MAX_COLLECTED_MATCHES", 8)
    rng, database = random.Random(0), idle_service.context.database
    clinic_ids = [create_clinic(database, f"Clinic {uuid4()}").id for _ in range(2)]

    def generate_text(length):
        return "".join(rng.choices('aaaaÀÀbbb王ж"%_*\\/ ', k=length))

    def scan_patients(patients, clinic_id, search_text):
        words = build_search_text(search_text).split()
        for patient in patients:
            text = build_search_text(patient.identifier, patient.name)
            is_match = patient.clinic_id == clinic_id and all(word in text for word in words)
            while is_match and patient:
                yield patient.identifier
                patient = next((target for target in patients if target.id == patient.merged_into_id), None)

    with database.write_transaction() as session:
        patients, match_counts = [], set()
        for index in range(90):
            clinic_id = rng.choice(clinic_ids)
            target_ids = [patient.id for patient in patients if patient.clinic_id == clinic_id]
            merged_into_id = rng.choice(target_ids[-3:]) if target_ids and rng.random() < 0.3 else None
            patients.append(
                Patient(
                    id=uuid4(), clinic_id=clinic_id, identifier=f"P{index}", merged_into_id=merged_into_id
                )
            )
            session.add(patients[-1])
            for patient in (patients[-1], rng.choice(patients)):
                patient.name = generate_text(12)
            erased_patient = rng.choice(patients)
            if index % 3 == 1 and all(patient.merged_into_id != erased_patient.id for patient in patients):
                session.execute(delete(Patient).filter_by(id=erased_patient.id))
                patients.remove(erased_patient)
            session.flush()
            name = rng.choice(patients).name
            search_text = name[rng.randrange(6) :][: rng.randint(1, 6)].strip() or "a"
            expected = set(scan_patients(patients, clinic_id, search_text))
            assert find_identifiers(session, clinic_id, search_text) == expected, search_text
            match_counts.add(len(expected))
        assert {0, 1, 5} < match_counts and max(match_counts) > 20
        assert is_search_index_consistent(session.connection())
        session.rollback()


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_erasure_leaves_no_trigram_in_database_file(idle_service, admin_client):
    # The index stores a trigram without the prefix that it shares with the previous one.
    suffixes = ["ᚢᚦ", "ᚳᚷ"]
    save_patients(admin_client, {"P1": "ᚠᚢᚦ", "P2": "Ann"})
    save_patients(admin_client, {"P1": "ᚱᚳᚷ"})
    assert suffixes[1] in find_traces(idle_service.context, *suffixes)
    admin_client.delete("/v1/patients/P1").raise_for_status()
    assert find_traces(idle_service.context, *suffixes) == []


def test_migrations_index_existing_patients(create_database_url, tmp_path):
    database = Database(create_database_url() or f"sqlite:///{tmp_path}/retina.sqlite")
    with database.engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0004")
        tables = {table.name: table for table in reflect_tables(connection)}
        patient_values = {"identifier": "É1", "name": "Zoë", "merged_into_id": None}
        for name, values in {"clinics": {}, "patients": patient_values}.items():
            row = {column.name: make_value(column) for column in tables[name].columns}
            connection.execute(insert(tables[name]), row | values)
    database.migrate()
    with database.read_session() as session:
        [patient] = session.scalars(select(Patient))
        assert patient.search_text == "e1 zoe"
        assert find_identifiers(session, patient.clinic_id, "zoe") == {"É1"}
    database.engine.dispose()
