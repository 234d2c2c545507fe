"""The installation scripts behind `make`, with stubs in place of every program that downloads."""

import shutil
import subprocess
import sys

import pytest

from tests.support.manual import REPOSITORY_ROOT
from tests.support.servers import TIMEOUT_SECONDS

PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
SYSTEM_PROGRAMS = ("bash", "cat", "dirname", "head", "mktemp", "rm", "sed", "touch")


@pytest.fixture
def checkout(tmp_path):
    """Return a minimal checkout. Its `bin` is the entire PATH and has no working Python."""
    shutil.copytree(REPOSITORY_ROOT / "scripts", tmp_path / "scripts")
    for name in (".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy2(REPOSITORY_ROOT / name, tmp_path)
    for name in ("python3", f"python{PYTHON_VERSION}"):
        write_stub(tmp_path / "bin" / name, "exit 127")  # like the pyenv shim of an inactive version
    for name in SYSTEM_PROGRAMS:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def write_stub(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def run_script(checkout, name, *arguments, **variables):
    return subprocess.run(
        [checkout / "scripts" / name, *arguments],
        env={"HOME": str(checkout), "PATH": str(checkout / "bin")} | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def test_create_venv_skips_broken_shim_and_replaces_incompatible_venv_once(checkout):
    interpreter = checkout / ".pyenv" / "versions" / f"{PYTHON_VERSION}.0" / "bin" / "python3"
    write_stub(interpreter, f'[ "$1" = -m ] && set -- "$@" --without-pip\nexec "{sys.executable}" "$@"')
    write_stub(checkout / ".venv" / "bin" / "python", "exit 1")
    marker = checkout / ".venv" / ".run-installed"
    marker.touch()
    assert run_script(checkout, "create-venv").returncode == 0
    version = subprocess.check_output([checkout / ".venv/bin/python", "--version"], text=True)
    assert version.startswith(f"Python {PYTHON_VERSION}.") and not marker.exists()

    # The environment has no pip, like one from `uv venv`.
    marker.touch()
    assert run_script(checkout, "create-venv").returncode == 0
    assert marker.exists() and (checkout / ".venv/bin/pip").exists()


def test_create_venv_falls_back_to_uv_after_partial_venv(checkout):
    # Like Debian's interpreter without its venv package, this one creates .venv and then fails.
    write_stub(
        checkout / "bin" / "python3",
        f'[ "$1" = -m ] && set -- "$@" --without-pip\n"{sys.executable}" "$@" && [ "$1" != -m ]',
    )
    # Like uv, this stub refuses to overwrite a directory without --clear.
    write_stub(checkout / "bin" / "uv", 'echo "uv $*"\ncase "$*" in *--clear*) ;; *) [ ! -e .venv ];; esac')
    process = run_script(checkout, "create-venv")
    assert process.returncode == 0 and f"--python {PYTHON_VERSION} .venv" in process.stdout
    assert (checkout / ".venv/pyvenv.cfg").exists()


@pytest.mark.parametrize("has_uv", [True, False])
def test_create_venv_prints_install_command_if_download_fails(checkout, has_uv):
    if has_uv:
        write_stub(checkout / "bin" / "uv", "exit 2")
    process = run_script(checkout, "create-venv")
    assert process.returncode == 1 and f"uv python install {PYTHON_VERSION}" in process.stderr
    assert not (checkout / ".venv").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Only the Linux build of torch depends on CUDA.")
@pytest.mark.parametrize("cpu_index_status", [0, 2])
def test_install_packages_tries_cpu_index_then_configured_index(checkout, cpu_index_status):
    write_stub(checkout / ".venv/bin/python", "echo \"global.index-url='file:///mirror'\"")
    write_stub(
        checkout / ".venv/bin/uv",
        f'echo "$UV_DEFAULT_INDEX $*" >> calls\ncase "$*" in *torch*) exit {cpu_index_status};; esac',
    )
    for _ in range(2):  # the second run must install nothing
        assert run_script(checkout, "install-packages", "test", TORCH_INDEX="file:///cpu").returncode == 0
    torch_call, project_call = (checkout / "calls").read_text().splitlines()
    assert torch_call.endswith("--default-index file:///cpu --no-deps torch torchvision")
    assert project_call.startswith("file:///mirror ") and project_call.endswith(".[dev,train]")
