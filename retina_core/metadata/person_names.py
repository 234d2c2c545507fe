"""Parsing and comparison of patients' names."""

import re
import unicodedata

from retina_core.exceptions import InputError
from retina_core.metadata.fields import is_blank
from retina_core.metadata.filenames import normalize_unicode

__all__ = ["MAX_NAME_LENGTH", "is_same_name", "parse_dicom_name", "parse_patient_name", "strip_diacritics"]

MAX_NAME_LENGTH = 256
_TITLES = {"mr", "mrs", "ms", "miss", "dr", "prof"}
_PLACEHOLDER_NAME_PATTERN = re.compile(
    r"(anon|anonymous|anonymi[sz]ed|unknown|no[ ^_]?name|patient|[ ^_])+", re.IGNORECASE
)
_DIACRITIC_PATTERN = re.compile("[\u0300-\u036f'\u2019]")
# Unicode has no decomposition of these letters.
_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


def parse_dicom_name(text: str) -> str | None:
    """Convert a DICOM person name (PS3.5 section 6.2.1) to the form "Family, Given Middle".

    Parameters
    ----------
    text : str
        Such as ``Doe^Jane^Mary^Dr``. The first non-empty component group is used, without its prefix and
        suffix.

    Returns
    -------
    str or None
        None if the name is empty, undecodable or a placeholder such as ``Anonymous``.
    """
    group = next((group for group in normalize_unicode(text).split("=") if group.strip("^ ")), "")
    family_name, *given_names = (component.strip() for component in group.split("^")[:3])
    if "\N{REPLACEMENT CHARACTER}" in group or all(map(is_blank, (family_name, *given_names))):
        return None
    if _PLACEHOLDER_NAME_PATTERN.fullmatch(group):
        return None
    return ", ".join(filter(None, (family_name, " ".join(filter(None, given_names)))))


def parse_patient_name(text: str) -> str | None:
    """Normalize a name from a form or a file list.

    Parameters
    ----------
    text : str
        A name in any word order, or in the form that `parse_dicom_name` accepts.

    Returns
    -------
    str or None
        The name with single spaces and no invisible characters.
        None if it is empty, undecodable or a placeholder.

    Raises
    ------
    InputError
        If the name is longer than `MAX_NAME_LENGTH`, or has a control character.
    """
    name = " ".join(text.split())
    if len(name) > MAX_NAME_LENGTH or any(
        unicodedata.category(character) in ("Cc", "Cs") for character in name
    ):
        raise InputError(
            f"A patient name has at most {MAX_NAME_LENGTH} characters, and no control character."
        )
    return parse_dicom_name("".join(filter(str.isprintable, name)))


def is_same_name(first_name: str, second_name: str) -> bool:
    """Return whether two names can denote one person.

    Letter case, accents, punctuation, titles and word order are ignored. A word may be abbreviated to its
    initial, and one name may omit words, such as a middle name. Müller also matches Mueller.

    Parameters
    ----------
    first_name, second_name : str

    Returns
    -------
    bool
    """
    names = [normalize_unicode(name).casefold() for name in (first_name, second_name)]
    return _are_words_compatible(names) or _are_words_compatible(
        [name.translate(_DIGRAPHS) for name in names]
    )


def strip_diacritics(decomposed_text: str) -> str:
    """Remove apostrophes and Latin, Greek and Cyrillic diacritics.

    The service stores the result for its patient search, so a change here requires a migration.

    Parameters
    ----------
    decomposed_text : str
        Case-folded, and in Unicode NFKD.

    Returns
    -------
    str
    """
    text = _DIACRITIC_PATTERN.sub("", decomposed_text)
    return text if text.isascii() else text.translate(_BASE_LETTERS)


def _are_words_compatible(names: list[str]) -> bool:
    shorter_words, longer_words = sorted(map(_split_name, names), key=len)
    if "".join(shorter_words) == "".join(longer_words):
        return True
    # Complete words are matched first, so that an initial cannot consume the match of another word.
    for word in sorted(shorter_words, key=lambda word: word not in longer_words):
        matches = (
            [word]
            if word in longer_words
            else [candidate for candidate in longer_words if word == candidate[0] or candidate == word[0]]
        )
        if not matches:
            return False
        longer_words.remove(matches[0])
    return True


def _split_name(name: str) -> list[str]:
    unaccented_name = strip_diacritics(unicodedata.normalize("NFKD", name))
    # Splitting at separators keeps the vowel signs of Indic scripts, which `\w` does not match.
    words = re.split(r"[\s,.^_/()-]+", unicodedata.normalize("NFC", unaccented_name))
    return [word for word in words if word and word not in _TITLES]
