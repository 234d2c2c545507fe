from datetime import datetime

import pytest

from retina_core.exceptions import InputError
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import read_file_list
from retina_core.metadata.patterns import FilenamePattern
from retina_core.metadata.resolver import MetadataResolver


def create_resolver(names, lines, pattern=None):
    return MetadataResolver(
        names, read_file_list(f"file,patient_id,date\n{lines}".encode()), pattern and FilenamePattern(pattern)
    )


def test_resolver_matches_entry_to_same_stem_files_in_subdirectory():
    names = ["day/a.jpg", "day/a.dcm", "__MACOSX/day/a.jpg"]
    resolver = create_resolver(names, "a,7\nmissing.jpg,8")
    assert [resolver.resolve_metadata(name) for name in names[:2]] == [ImageMetadata("7")] * 2
    assert [entry.name for entry in resolver.get_unused_entries()] == ["missing.jpg"]


def test_resolver_rejects_entry_that_matches_several_files():
    names = ["a/left.jpg", "b/left.jpg"]
    for name in names:
        with pytest.raises(InputError, match=r"Line 2 .*matches 2 files"):
            create_resolver(names, "left.jpg,7").resolve_metadata(name)
    resolver = create_resolver(["left.jpg", *names], "left.jpg,7\nb/left.jpg,8")
    assert [resolver.resolve_metadata(name).patient_id for name in ["left.jpg", *names]] == ["7", None, "8"]


def test_resolver_rejects_file_that_matches_conflicting_entries():
    with pytest.raises(InputError, match="conflicting values"):
        create_resolver(["left.jpg"], "a/left.jpg,7\nb/left.jpg,8").resolve_metadata("left.jpg")


def test_resolver_merges_pattern_and_rejects_conflict_with_list():
    names = ["007_R.jpg", "008_L.jpg", "009_L.jpg"]
    resolver = create_resolver(names, "007_R.jpg,,2024-03-05\n008_L.jpg,8", "{patient_id}_{eye}")
    assert resolver.resolve_metadata("007_R.jpg") == ImageMetadata(
        "007", "right", datetime.fromisoformat("2024-03-05")
    )
    assert resolver.resolve_metadata("009_L.jpg") == ImageMetadata("009", "left")
    with pytest.raises(InputError, match=r"'8', but .* '008'"):
        resolver.resolve_metadata("008_L.jpg")
    assert resolver.list_patient_ids("008_L.jpg") == ["8", "008"]
