import os

import pytest

from retina_cli.main import main
from retina_screening.enums import ALL_ROLES


@pytest.fixture
def run_cli(create_database_url, monkeypatch, capsys, tmp_path):
    """Return a function that runs `retina` on an empty database and returns its exit status and output."""
    monkeypatch.setattr(os, "umask", lambda _: 0)
    monkeypatch.setattr("retina_cli.context.configure_logging", lambda: None)
    monkeypatch.setenv("RETINA_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("RETINA_DATABASE_URL", create_database_url() or "")

    def run_command(*arguments):
        return main(arguments), "".join(capsys.readouterr())

    run_command("migrate")
    return run_command


def test_keys_create_creates_only_first_clinic(run_cli):
    run_cli("clinics", "create", "Demonstration")
    status, output = run_cli("keys", "create", "--clinic", "North clinic")
    assert status == 0 and "Created the clinic 'North clinic'" in output
    status, output = run_cli("keys", "create", "--clinic", "Nroth clinic")
    assert status == 2 and "'North clinic'" in output and "retina clinics create" in output
    assert "Nroth" not in run_cli("clinics", "list")[1]

    assert run_cli("clinics", "create", "South clinic")[0] == 0
    assert run_cli("keys", "create", "--clinic", "South clinic")[0] == 0


def test_keys_create_accepts_every_role(run_cli):
    for role in ALL_ROLES:
        assert run_cli("keys", "create", "--clinic", "North", "--role", role)[0] == 0
    assert "coordinate" in run_cli("keys", "list")[1]


def test_clinics_create_rejects_duplicate_and_blank_names(run_cli):
    assert run_cli("clinics", "create", "North")[0] == 0
    for name, expected_message in ((" NORTH ", "already exists"), (" ", "non-empty")):
        status, output = run_cli("clinics", "create", name)
        assert status == 2 and expected_message in output


def test_clinics_command_validates_and_stores_time_zone(run_cli):
    status, output = run_cli("clinics", "create", "North", "--time-zone", "London")
    assert status == 2 and "IANA" in output
    assert run_cli("clinics", "create", "North", "--time-zone", "Europe/London")[0] == 0
    assert run_cli("clinics", "list")[1] == "North\tEurope/London\n"
    assert run_cli("clinics", "update", "North", "--time-zone", "Asia/Tokyo")[0] == 0
    assert run_cli("clinics", "list")[1] == "North\tAsia/Tokyo\n"
