"""Patient ids that release 0.1.0 stored without normalizing or validating them."""

from datetime import datetime
from uuid import uuid4

from alembic import command
from fastapi.testclient import TestClient
from sqlalchemy import MetaData, insert

from retina_api.app import create_app
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.db.database import create_alembic_config
from retina_screening.services.api_keys import create_key
from retina_screening.services.integrity import iterate_identifier_issues
from tests.support.api_calls import assert_success, build_patient_path, make_jpeg, upload_image

COMPOSED_ID, DECOMPOSED_ID = "Jos\u00e9", "Jose\u0301"
STORED_IDS = [COMPOSED_ID, DECOMPOSED_ID, "Zoe\u0308", "unknown"]


def insert_release_patients(connection):
    """Create one patient per id in `STORED_IDS`, whose issuer is the index of that id."""
    command.upgrade(create_alembic_config(connection), "0001")
    metadata, created_at = MetaData(), datetime.fromisoformat("2024-03-05")
    metadata.reflect(connection)
    connection.execute(insert(metadata.tables["clinics"]), {"id": 1, "name": "Clinic"})
    for index, identifier in enumerate(STORED_IDS):
        row_id = uuid4().hex
        patient = {"id": row_id, "created_at": created_at, "identifier": identifier, "issuer": str(index)}
        entry = {"patient_id": row_id, "place": 9, "day": created_at.date(), "reasons": [], "reviewed": False}
        for table_name, values in (("patients", patient), ("worklist", entry)):
            connection.execute(insert(metadata.tables[table_name]), values | {"clinic_id": 1})


def test_migration_normalizes_ids_without_merging_patients(create_database_url, tmp_path):
    context = AppContext(Settings(data_dir=tmp_path, database_url=create_database_url()))
    with context.database.engine.begin() as connection:
        insert_release_patients(connection)
    context.migrate()
    secret = create_key(context.database, "Clinic", "admin")
    client = TestClient(create_app(context), headers={"Authorization": f"Bearer {secret}"})

    records = [assert_success(client.get(build_patient_path(identifier))) for identifier in STORED_IDS]
    assert [record["issuer"] for record in records] == ["0", "1", "2", "3"]
    assert [record["patient_id"] for record in records] == [COMPOSED_ID, DECOMPOSED_ID, "Zo\u00eb", "unknown"]
    issues = "".join(iterate_identifier_issues(context.database))
    assert (issues.count("Unicode form"), issues.count("unknown: the id is invalid")) == (2, 1)
    assert upload_image(client, make_jpeg(), patient_id=DECOMPOSED_ID)["held_causes"] == ["ambiguous_id"]

    assert_success(client.post(f"{build_patient_path(DECOMPOSED_ID)}/merge", json={"into": COMPOSED_ID}))
    assert upload_image(client, make_jpeg(), patient_id=DECOMPOSED_ID)["patient_id"] == COMPOSED_ID
    assert client.delete("/v1/patients/unknown").status_code == 204
    assert list(iterate_identifier_issues(context.database)) == []
    context.database.engine.dispose()
