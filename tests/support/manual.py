"""Extract examples from docs/operations.md, so that tests run them unmodified."""

import os
import re
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_code_block(heading):
    """Return the first fenced code block after a heading."""
    manual = (REPOSITORY_ROOT / "docs" / "operations.md").read_text()
    return re.search(rf"# {re.escape(heading)}\n.*?```\w+\n(.*?)```", manual, re.DOTALL)[1]


def run_documented_commands(service, operation, backup_directory):
    mode = "PostgreSQL" if service.settings.get("database_url") else "Embedded"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = service.environment | {"BACKUP": str(backup_directory), "PATH": path}
    script = read_code_block(f"{mode} {operation}")
    return subprocess.check_output(["sh", "-ec", script], env=environment, text=True)
