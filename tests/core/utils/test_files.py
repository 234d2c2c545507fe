"""Tests of atomic file writes."""

import stat

import pytest

from retina_core.utils.files import write_atomically


def test_write_atomically_replaces_file_on_exit(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(b"old")
    with write_atomically(path, permissions=0o600) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [path]


def test_write_atomically_keeps_file_on_exception(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(b"old")
    with pytest.raises(RuntimeError), write_atomically(path) as file:
        file.write(b"new")
        raise RuntimeError
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]
