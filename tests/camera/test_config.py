import pytest

from retina_camera.config import DEFAULT_URL, load_camera_settings
from retina_core.exceptions import ConfigurationError


def test_upload_log_path_matches_released_file_name(monkeypatch, tmp_path):
    monkeypatch.setenv("RETINA_URL", " https://screening.example.org/ ")
    monkeypatch.setenv("RETINA_API_KEY", "test-key\n")
    monkeypatch.setenv("RETINA_STATE_DIR", str(tmp_path))
    assert load_camera_settings().upload_log_path == tmp_path / "journal-f6f8168ac34a4cf5.sqlite"


@pytest.mark.parametrize("url", ["", " "])
def test_load_camera_settings_uses_default_for_blank_url(monkeypatch, url):
    monkeypatch.setenv("RETINA_URL", url)
    monkeypatch.setenv("RETINA_API_KEY", "test-key")
    assert load_camera_settings().url == DEFAULT_URL


def test_load_camera_settings_omits_invalid_api_key_from_error(monkeypatch):
    monkeypatch.setenv("RETINA_API_KEY", "“secret”")
    with pytest.raises(ConfigurationError, match="Set RETINA_API_KEY") as error_info:
        load_camera_settings()
    assert "secret" not in str(error_info.value)
