"""The viewer's artifacts are backed up, verified and erased with their image."""

import io

import pytest

from retina_core.metadata.fields import ImageMetadata
from retina_core.visualization.viewer import render_viewer_artifacts
from retina_screening.backup import create_backup, restore_backup
from retina_screening.config import Settings
from retina_screening.context import AppContext
from retina_screening.services.api_keys import create_key, find_key
from retina_screening.services.erasure import erase_patient
from retina_screening.services.ingestion import ingest_upload
from retina_screening.services.integrity import verify_images
from tests.support.results import complete_latest_job, get_latest_job
from tests.support.viewer import encode_input, make_lesion_state

pytestmark = pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)


def test_viewer_artifacts_are_restored_verified_and_erased(context, tmp_path_factory):
    directory = tmp_path_factory.mktemp("artifacts")
    state = make_lesion_state()
    content = encode_input(state, ".png")
    artifacts = render_viewer_artifacts(state, content)
    assert artifacts.keys() == {"viewer.json", "full_size.jpg", "layer_evidence.png"}
    api_key = find_key(context.database, create_key(context.database, "Clinic", "admin"))
    [image] = ingest_upload(
        context, api_key, "a.png", io.BytesIO(content), ImageMetadata("P1", eye="right")
    ).images
    complete_latest_job(context, str(image.id), state.result, artifacts)
    job = get_latest_job(context, str(image.id))
    create_backup(context, directory / "backup")
    assert len(list(context.files.storage.iterate_names("pictures/"))) == len(artifacts)
    erase_patient(context, api_key, "P1")
    assert not list(context.files.storage.iterate_names("pictures/"))

    restored = AppContext(Settings(data_dir=directory / "restored"))
    restore_backup(restored, directory / "backup")
    files = {name: restored.files.get_artifact(job.image, job.artifact_digests[name]) for name in artifacts}
    assert {name: file.read_bytes() for name, file in files.items()} == artifacts
    for file in files.values():
        (restored.data_directory / file.name).write_bytes(b"corrupt")
    [(_, errors)] = verify_images(restored)
    restored.database.engine.dispose()
    assert sorted(errors) == [f"{name} has changed" for name in sorted(artifacts)]
