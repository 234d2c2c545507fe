"""Operations on relative file paths, whose separator is always a forward slash."""

import re
import unicodedata

__all__ = ["get_extension", "get_skip_reason", "normalize_unicode", "remove_extension"]

# An extension starts with a letter: DICOM files are often named by a dotted UID, and an id may end in ".1".
_EXTENSION_PATTERN = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{0,4}\Z")
_SYSTEM_FILE_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir", "icon\r"}
_SYSTEM_DIRECTORY_NAMES = {"__macosx", "$recycle.bin", "system volume information", "@eadir"}
_SKIP_REASON_BY_EXTENSION = {
    extension: reason
    for reason, extensions in {
        "A report or document, not a photograph.": "html htm mht mhtml css js pdf doc docx rtf",
        "A list or a note, not a photograph.": "csv tsv xls xlsx ods txt md xml json ini inf log",
        "A program or a system file, not a photograph.": "db exe dll bat lnk url ico",
        "A temporary file, which is not finished.": "tmp temp part crdownload",
    }.items()
    for extension in extensions.split()
}


def normalize_unicode(text: str) -> str:
    """Convert `text` to Unicode NFC.

    macOS stores file names decomposed, which would give one patient id two encodings.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
    """
    return unicodedata.normalize("NFC", text)


def remove_extension(relative_path: str) -> str:
    """Remove the file extension, if there is one.

    Parameters
    ----------
    relative_path : str

    Returns
    -------
    str
    """
    return _EXTENSION_PATTERN.sub("", relative_path)


def get_extension(relative_path: str) -> str:
    """Return the file extension.

    Parameters
    ----------
    relative_path : str

    Returns
    -------
    str
        The extension in lower case and without the dot; empty if there is none.
    """
    return relative_path[len(remove_extension(relative_path)) + 1 :].lower()


def get_skip_reason(relative_path: str) -> str | None:
    """Return the reason for skipping a file whose path shows that it is not an image.

    Parameters
    ----------
    relative_path : str
        Backslashes are accepted as separators too.

    Returns
    -------
    str or None
        A sentence for the user, or None if the file must be read.
    """
    components = [name for name in relative_path.lower().replace("\\", "/").split("/") if name.strip(".")]
    if any(
        name.startswith((".", "~$")) or name in _SYSTEM_DIRECTORY_NAMES or name in _SYSTEM_FILE_NAMES
        for name in components
    ):
        return "A hidden or system file, not a photograph."
    return _SKIP_REASON_BY_EXTENSION.get(get_extension(relative_path))
