"""Resolution of each file's metadata from a file list and a filename pattern."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from retina_core.exceptions import InputError
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.file_list import FileList, FileListEntry
from retina_core.metadata.filenames import get_skip_reason, remove_extension
from retina_core.metadata.patterns import FilenamePattern

__all__ = ["MetadataResolver"]


class MetadataResolver:
    """Combine a file list and a filename pattern for a set of files.

    Parameters
    ----------
    names : iterable of str
        The relative paths of all files. They are needed to detect an entry such as ``left.jpg`` that
        matches a file in each of several directories.
    file_list : FileList, optional
    pattern : FilenamePattern, optional
    root_relative_paths : mapping of str to str, optional
        By name, the path to match `pattern` against. The default is the name itself.
    """

    def __init__(
        self,
        names: Iterable[str],
        file_list: FileList | None = None,
        pattern: FilenamePattern | None = None,
        root_relative_paths: Mapping[str, str] | None = None,
    ) -> None:
        self._file_list = file_list
        self._pattern = pattern
        self._root_relative_paths = root_relative_paths or {}
        # By entry, the depth difference of each matching path without its extension.
        self._depth_differences: dict[FileListEntry, dict[str, int]] = defaultdict(dict)
        for name in names:
            with suppress(InputError):  # resolve_metadata(name) raises the same error.
                if file_list and not get_skip_reason(name) and (match := file_list.find_entry(name)):
                    self._depth_differences[match.entry][remove_extension(name)] = match.depth_difference

    def resolve_metadata(self, name: str) -> ImageMetadata:
        """Return the metadata from the file list, with its missing fields taken from the pattern.

        Parameters
        ----------
        name : str

        Returns
        -------
        ImageMetadata

        Raises
        ------
        InputError
            If this file's metadata is ambiguous or contradictory. Other files are unaffected.
        """
        entry = self.find_entry(name)
        try:
            path_metadata = self.match_pattern(name)
        except InputError:
            if entry and entry.metadata.patient_id:
                return entry.metadata  # An entry overrides a path that the pattern cannot parse.
            raise
        return _merge_metadata(entry, path_metadata) if entry else path_metadata

    def get_unused_entries(self) -> list[FileListEntry]:
        """Return the entries that match no file, which indicate a misspelled name or a missing image."""
        return [entry for entry in self._file_list or () if entry not in self._depth_differences]

    def list_patient_ids(self, name: str) -> list[str]:
        """Return each id that the list or the pattern gives, even if `resolve_metadata` raises an error."""
        patient_ids = []
        with suppress(InputError):
            if self._file_list and (metadata := self._file_list.resolve_metadata(name)):
                patient_ids.append(metadata.patient_id)
        with suppress(InputError):
            patient_ids.append(self.match_pattern(name).patient_id)
        return list(dict.fromkeys(filter(None, patient_ids)))

    def match_pattern(self, name: str) -> ImageMetadata:
        """Return the metadata from the pattern alone. Raise `InputError` if the match is ambiguous."""
        path = self._root_relative_paths.get(name, name)
        return (self._pattern and self._pattern.resolve_metadata(path)) or ImageMetadata()

    def find_entry(self, name: str) -> FileListEntry | None:
        """Return the list entry of a file. Raise `InputError` if the entry matches other files too."""
        match = self._file_list.find_entry(name) if self._file_list else None
        if not match:
            return None
        competing_differences = [
            depth_difference
            for stem, depth_difference in self._depth_differences.get(match.entry, {}).items()
            if stem != remove_extension(name)
        ]
        is_exact, has_exact_competitor = match.depth_difference == 0, 0 in competing_differences
        if has_exact_competitor and not is_exact:
            return None
        if has_exact_competitor or (competing_differences and not is_exact):
            raise InputError(
                f"{match.entry.source_location} names {match.entry.name!r}, which matches "
                f"{len(competing_differences) + 1} files. Give each of them a line, with its directory."
            )
        return match.entry


def _merge_metadata(entry: FileListEntry, path_metadata: ImageMetadata) -> ImageMetadata:
    list_metadata = entry.metadata
    for field, list_value, path_value in (
        ("patient_id", list_metadata.patient_id, path_metadata.patient_id),
        ("eye", list_metadata.eye, path_metadata.eye),
    ):
        if list_value and path_value and list_value != path_value:
            raise InputError(
                f"{entry.source_location} gives {field} {list_value!r}, but the pattern gives "
                f"{path_value!r}. Correct the one that is wrong."
            )
    return replace(
        list_metadata,
        patient_id=list_metadata.patient_id or path_metadata.patient_id,
        eye=list_metadata.eye or path_metadata.eye,
        captured_at=list_metadata.captured_at or path_metadata.captured_at,
    )
