"""Tests of the biomarker catalogue."""

import subprocess
import sys
from pathlib import Path


def test_documented_dictionary_matches_catalogue():
    root = Path(__file__).parents[3]
    table = subprocess.check_output(
        [sys.executable, "-X", "utf8", root / "scripts/generate_dictionary.py"], encoding="utf-8"
    )
    assert (root / "docs/dictionary.md").read_text(encoding="utf-8") == table
