import pytest

from retina_core.exceptions import InputError
from retina_core.io.discovery import find_files


def make_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_find_files_returns_names_relative_to_given_directory(tmp_path):
    make_files(tmp_path, "day/b/2.jpg", "day/1.jpg", "single.jpg")
    (tmp_path / "day/b/loop").symlink_to(tmp_path / "day")
    files = find_files([tmp_path / "day", tmp_path / "single.jpg", tmp_path / "day/b/../1.jpg"])
    assert [name for _, name in files] == ["1.jpg", "b/2.jpg", "single.jpg"]
    assert all(path.is_file() for path, _ in files)
    with pytest.raises(InputError, match="does not exist"):
        find_files([tmp_path / "missing"])


def test_find_files_disambiguates_colliding_names(tmp_path):
    make_files(tmp_path, "a/left.jpg", "b/left.jpg")
    assert [name for _, name in find_files([tmp_path / "a", tmp_path / "b"])] == ["a/left.jpg", "b/left.jpg"]
