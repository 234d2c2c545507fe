"""Reloading of a file list that is edited while its directory is watched."""

from pathlib import Path

from retina_camera.console import print_info, print_warning
from retina_camera.models import FileSignature
from retina_core.exceptions import InputError
from retina_core.metadata.file_list import FileListEntry, load_file_list
from retina_core.metadata.patterns import FilenamePattern
from retina_core.metadata.resolver import MetadataResolver

MAX_REPORTED_LINES = 10


class FileListReloader:
    """Provides a `MetadataResolver` for the latest valid version of a file list."""

    def __init__(
        self,
        list_path: Path | None = None,
        pattern: FilenamePattern | None = None,
        id_column: str | None = None,
    ) -> None:
        self._list_path = list_path
        self._pattern = pattern
        self._id_column = id_column
        self._observed_signature = self._parsed_signature = self._read_signature()
        self._file_list = load_file_list(list_path, id_column) if list_path else None
        self._reported_error = ""
        self._resolver_names: list[str] | None = None
        self._resolver = MetadataResolver([])
        self._is_list_reported = False
        self._matched_lines: set[tuple[str, str | None]] = set()  # a matched file may be moved away later

    def reload_if_changed(self) -> bool:
        """Reload the list if it has been modified, and return whether a new version was loaded."""
        previous_signature, signature = self._observed_signature, self._read_signature()
        self._observed_signature = signature
        # The list must be unchanged between two calls: a partial write could truncate a patient id.
        if not self._list_path or signature != previous_signature or signature == self._parsed_signature:
            return False
        try:
            file_list = load_file_list(self._list_path, self._id_column)
        except InputError as error:
            if not isinstance(error.__cause__, OSError):  # an `OSError`, such as a lock, may be transient
                self._parsed_signature = signature
            if str(error) != self._reported_error:
                self._reported_error = str(error)
                print_warning(f"{error} The previous version of the list is used until this is corrected.")
            return False
        if self._read_signature() != signature:
            return False
        self._file_list, self._parsed_signature = file_list, signature
        self._resolver_names, self._reported_error = None, ""
        self._is_list_reported = False
        return True

    def get_resolver(self, file_names: list[str]) -> MetadataResolver:
        """Return the resolver for `file_names`, cached until they or the list change."""
        if file_names != self._resolver_names:
            self._resolver = MetadataResolver(file_names, self._file_list, self._pattern)
            self._resolver_names = file_names
            matched_entries = set(self._file_list or ()).difference(self._resolver.get_unused_entries())
            self._matched_lines.update(map(_get_line_key, matched_entries))
        return self._resolver

    def report_new_list(self, file_names: list[str]) -> None:
        """Print the first lines that no file has matched, once for each version of the list."""
        if not self._is_list_reported:
            self._is_list_reported = True
            self.print_unmatched_lines(file_names, MAX_REPORTED_LINES)

    def print_unmatched_lines(self, file_names: list[str], max_count: int | None = None) -> None:
        """Print up to `max_count` lines of the list that no file has matched, and the count of the rest."""
        unused_entries = self.get_resolver(file_names).get_unused_entries()
        entries = [entry for entry in unused_entries if _get_line_key(entry) not in self._matched_lines]
        for entry in entries[:max_count]:
            print_info(f"no file yet: {entry.name} ({entry.source_location})")
        if max_count is not None and len(entries) > max_count:
            print_info(f"no file yet: {len(entries) - max_count} more lines of the list")

    def _read_signature(self) -> FileSignature | None:
        try:
            return FileSignature.from_path(self._list_path) if self._list_path else None
        except OSError:
            return None


def _get_line_key(entry: FileListEntry) -> tuple[str, str | None]:
    return entry.name, entry.metadata.patient_id
