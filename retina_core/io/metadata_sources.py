"""Loading of the file list and the filename pattern that describe a set of input files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from retina_core.io.discovery import get_root_relative_paths
from retina_core.metadata.file_list import load_file_list
from retina_core.metadata.patterns import FilenamePattern
from retina_core.metadata.resolver import MetadataResolver

__all__ = ["MetadataSources"]


@dataclass(frozen=True)
class MetadataSources:
    """The values of `--list`, `--id-column` and `--pattern`."""

    file_list: Path | None = None
    id_column: str | None = None
    pattern: str | None = None

    def create_resolver(
        self,
        paths: Sequence[Path],
        file_names: Sequence[str],
        log: Callable[[str], None],
        member_paths: Mapping[str, str] | None = None,
    ) -> MetadataResolver:
        """Create the resolver for a set of files.

        Parameters
        ----------
        paths : sequence of Path
            The files and directories that the user gave.
        file_names : sequence of str
            The names of the files in `paths`.
        log : callable
            Receives a warning for each list entry that matches no file.
        member_paths : mapping of str to str, optional
            By name, the path of each zip member within its archive.

        Returns
        -------
        MetadataResolver
        """
        file_list = load_file_list(self.file_list, self.id_column) if self.file_list else None
        pattern = FilenamePattern(self.pattern) if self.pattern else None
        # With several paths, a name may start with its directory, which the pattern must not match.
        relative_names = get_root_relative_paths(paths) if pattern and len(paths) > 1 else {}
        resolver = MetadataResolver(
            file_names, file_list, pattern, {**relative_names, **(member_paths or {})}
        )
        for entry in resolver.get_unused_entries():
            log(f"{entry.source_location} names a file that does not exist, {entry.name!r}.")
        return resolver
