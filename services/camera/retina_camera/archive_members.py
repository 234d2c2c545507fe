"""Access to the files in zip archives as if they were files on disk, without extracting them."""

import io
import os
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal, NamedTuple

from retina_core.exceptions import InputError
from retina_core.io.archives import list_members, open_archive, read_member
from retina_core.metadata.filenames import get_extension, get_skip_reason

MAX_OPEN_ARCHIVES = 8

_open_cached_archive = lru_cache(MAX_OPEN_ARCHIVES)(open_archive)


@dataclass(frozen=True)
class ArchiveMember:
    """A file in a zip archive, with the methods of `Path` that an upload uses."""

    archive_path: Path
    relative_path: str
    info: zipfile.ZipInfo = field(compare=False)

    def __fspath__(self) -> str:
        """Return a path that identifies the member in the upload log. It cannot be opened."""
        return f"{self.archive_path}{os.sep}{self.relative_path}"

    @property
    def name(self) -> str:
        """The last component of `relative_path`."""
        return PurePosixPath(self.relative_path).name

    def read_bytes(self) -> bytes:
        """Return the content, or raise `InputError` if it is too large, encrypted or corrupt."""
        return read_member(_open_cached_archive(self.archive_path), self.info)

    def open(self, _mode: Literal["rb"]) -> BinaryIO:
        """Return the content as a binary file."""
        return io.BytesIO(self.read_bytes())


type SourcePath = Path | ArchiveMember


class FileSelection(NamedTuple):
    """The files to upload by name, and the error message of each archive that cannot be listed."""

    paths: dict[str, SourcePath]
    archive_errors: dict[str, str]

    @property
    def member_paths(self) -> dict[str, str]:
        """By name, the path of each archive member relative to the root of its archive."""
        return {
            name: path.relative_path for name, path in self.paths.items() if isinstance(path, ArchiveMember)
        }


def expand_archives(files: list[tuple[Path, str]]) -> FileSelection:
    """Replace each zip archive among the (path, name) pairs by its members.

    A member is named by its path in the archive. If two names collide, the archive's name is prepended.
    """
    paths: dict[str, SourcePath] = {}
    members: list[tuple[str, ArchiveMember]] = []
    archive_errors = {}
    for path, name in files:
        if get_extension(name) != "zip" or get_skip_reason(name):
            paths[name] = path
            continue
        try:
            members += [(name, member) for member in _list_archive(path)]
        except InputError as error:
            archive_errors[name] = str(error)
    names = [*paths, *archive_errors, *(member.relative_path for _, member in members)]
    has_collision = len(set(names)) < len(names)
    for archive_name, member in members:
        paths[f"{archive_name}/{member.relative_path}" if has_collision else member.relative_path] = member
    return FileSelection(paths, archive_errors)


def _list_archive(path: Path) -> list[ArchiveMember]:
    members = list_members(_open_cached_archive(path))
    ((name, count),) = Counter(name for name, _ in members).most_common(1)
    if count > 1:
        raise InputError(f"The zip has {count} files named {name!r}. Extract it, and upload the directory.")
    return [ArchiveMember(path, name, info) for name, info in members]
