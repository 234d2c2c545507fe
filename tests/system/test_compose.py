"""The configuration that Docker Compose derives from docker-compose.yml. No Docker engine is used."""

import json
import shutil
import subprocess

import pytest

from retina_screening.config import Settings
from tests.support.manual import REPOSITORY_ROOT

COMPOSE_PATH = shutil.which("docker-compose")
PASSWORDS = {"POSTGRES_PASSWORD": "database0", "REDIS_PASSWORD": "broker0"}

pytestmark = pytest.mark.skipif(not COMPOSE_PATH, reason="docker-compose is not installed.")


def render_services(directory, variables):
    shutil.copy(REPOSITORY_ROOT / "docker-compose.yml", directory)
    (directory / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    command = [COMPOSE_PATH, "config", "--format", "json"]
    output = subprocess.check_output(command, cwd=directory, env={"HOME": str(directory)})
    return json.loads(output)["services"]


def get_mount(service, target):
    return next(mount for mount in service["volumes"] if mount["target"] == target)


def test_compose_passes_env_file_to_api_and_worker(tmp_path):
    fields = Settings.model_fields.keys() - {"data_dir", "database_url", "broker_url", "models"}
    names = [f"RETINA_{field.upper()}" for field in fields]
    names += ["AWS_ENDPOINT_URL", "AWS_SECRET_ACCESS_KEY", "FORWARDED_ALLOW_IPS", "HTTPS_PROXY", "TZ"]
    variables = {name: name.lower() for name in names}
    services = render_services(tmp_path, PASSWORDS | variables)
    for name in ("api", "worker"):
        assert variables.items() <= services[name]["environment"].items()


def test_compose_mounts_models_directory_and_keeps_data_on_volume(tmp_path):
    variables = {"RETINA_MODELS": "./models", "RETINA_DATA_DIR": "/tmp/ephemeral"}
    worker = render_services(tmp_path, PASSWORDS | variables)["worker"]
    models_mount = get_mount(worker, worker["environment"]["RETINA_MODELS"])
    assert (models_mount["source"], models_mount["read_only"]) == (str(tmp_path / "models"), True)
    assert get_mount(worker, worker["environment"]["RETINA_DATA_DIR"])["source"] == "files"


def test_compose_defaults_use_bundled_models_and_start_api_without_redis(tmp_path):
    services = render_services(tmp_path, PASSWORDS)
    assert services["worker"]["environment"]["RETINA_MODELS"] == ""
    assert services["api"]["depends_on"].keys() == {"migrate"}
    assert services["migrate"]["depends_on"].keys() == {"postgres"}


def test_compose_requires_passwords(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        render_services(tmp_path, {"REDIS_PASSWORD": "broker0"})
    assert "POSTGRES_PASSWORD" in capfd.readouterr().err
