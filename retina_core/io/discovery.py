"""Recursive discovery of the input files below the paths that a user gives."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from retina_core.exceptions import InputError

__all__ = ["expand_wildcards", "find_files", "get_absolute_path", "get_root_relative_paths", "walk_directory"]


def expand_wildcards(paths: Iterable[Path]) -> list[Path]:
    """Expand ``*`` and ``?`` in command-line paths, which the shells of Windows leave to the program.

    Parameters
    ----------
    paths : iterable of Path

    Returns
    -------
    list of Path
        A path that exists, or that matches nothing, is returned unchanged. Brackets are literal.
    """
    expanded_paths: list[Path] = []
    for path in paths:
        matches = [] if path.exists() else glob.glob(str(path).replace("[", "[[]"))  # noqa: PTH207
        expanded_paths += map(Path, sorted(matches)) if matches else [path]
    return expanded_paths


def find_files(paths: Iterable[Path | str]) -> list[tuple[Path, str]]:
    """List the given files, and every file below the given directories.

    Parameters
    ----------
    paths : iterable of Path or str

    Returns
    -------
    list of (Path, str)
        The absolute path and the unique name of each file. A name is the path relative to the given
        directory. If two of those collide, all names are relative to the common ancestor of `paths`.

    Raises
    ------
    InputError
        If a path does not exist or a directory cannot be read.
    """
    roots = [get_absolute_path(path) for path in paths]
    relative_paths = _list_relative_paths(roots)
    if len(set(relative_paths.values())) == len(relative_paths):
        return list(relative_paths.items())
    if len({root.anchor for root in roots}) > 1:
        raise InputError("Files on different drives have the same name. Give one drive at a time.")
    common_ancestor = os.path.commonpath(roots)
    return [(path, path.relative_to(common_ancestor).as_posix()) for path in relative_paths]


def get_root_relative_paths(paths: Sequence[Path]) -> dict[str, str]:
    """Map each name from `find_files` to the path that a filename pattern is matched against.

    Parameters
    ----------
    paths : sequence of Path

    Returns
    -------
    dict of str to str
        By file name, the file's path relative to the member of `paths` that contains it.
    """
    relative_paths = _list_relative_paths(map(get_absolute_path, paths))
    return {name: relative_paths[path] for path, name in find_files(paths) if path in relative_paths}


def get_absolute_path(path: Path | str) -> Path:
    """Return the normalized absolute path, without resolving symbolic links.

    The name of a link may hold the patient id, so it must be preserved.

    Parameters
    ----------
    path : Path or str

    Returns
    -------
    Path
    """
    return Path(os.path.normpath(Path(path).absolute()))


def walk_directory(directory: Path, on_error: Callable[[OSError], None]) -> Iterator[tuple[Path, str]]:
    """Yield the files below `directory` in name order, following each symbolic link at most once.

    Parameters
    ----------
    directory : Path
    on_error : callable
        Called with the error of each directory that cannot be listed.

    Yields
    ------
    path : Path
    relative_path : str
        Relative to `directory`, with forward slashes.
    """
    visited_directories = set()
    for parent_name, subdirectory_names, file_names in os.walk(directory, onerror=on_error, followlinks=True):
        parent = Path(parent_name)
        if (resolved_parent := parent.resolve()) in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(resolved_parent)
        subdirectory_names.sort(key=lambda name: ((parent / name).is_symlink(), name))
        prefix = "" if parent == directory else f"{parent.relative_to(directory).as_posix()}/"
        for name in sorted(file_names):
            path = parent / name
            if path.is_file() or not path.exists():  # A broken link is reported when it is read.
                yield path, prefix + name


def _list_relative_paths(roots: Iterable[Path]) -> dict[Path, str]:
    relative_paths: dict[Path, str] = {}
    for root in roots:
        if not root.exists():
            raise InputError(f"{root} does not exist.")
        files = walk_directory(root, _raise_directory_error) if root.is_dir() else [(root, root.name)]
        for path, relative_path in files:
            relative_paths.setdefault(path, relative_path)
    return relative_paths


def _raise_directory_error(error: OSError) -> None:
    raise InputError(f"The directory {error.filename} cannot be read: {error.strerror}.")
