"""Filename patterns such as `{patient_id}/*_{eye}_{date}*`, which extract metadata from a file's path."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

from retina_core.exceptions import InputError
from retina_core.metadata import dates, fields
from retina_core.metadata.fields import ImageMetadata
from retina_core.metadata.filenames import normalize_unicode, remove_extension

__all__ = ["FilenamePattern"]

_MAX_TOKENS = 32
_MAX_PATH_LENGTH = 512
_TOKEN_REGEX = re.compile(r"\{[^{}]*\}|\*\*/|\*+|\?|[^{}*?]+|[{}]")
_EYE_REGEX = re.compile("|".join(fields.EYE_SYNONYMS), re.IGNORECASE | re.ASCII)
_DATE_REGEX = re.compile(
    r"(\d{4}[-_.]\d\d?[-_.]\d\d?|\d\d?[-_.]\d\d?[-_.]\d{4}|\d\d?-?[a-z]{3}-?\d{4}|\d{8})"
    r"([-_t ]?([01]\d|2[0-3])([-.]?[0-5]\d){2})?",
    re.IGNORECASE | re.ASCII,
)


class _Placeholder(NamedTuple):
    """The `ImageMetadata` field of a placeholder, the text that it matches, and that text's parser."""

    field: str
    regex: re.Pattern[str]
    parse: Callable[[str], object]


_PLACEHOLDERS = {
    "{patient_id}": _Placeholder("patient_id", re.compile(r"[^/]+"), fields.parse_patient_id),
    "{patient_id:word}": _Placeholder(
        "patient_id", re.compile(r"(?:[^\W_]|\ufffd)+"), fields.parse_patient_id
    ),
    "{eye}": _Placeholder("eye", _EYE_REGEX, fields.parse_eye),
    "{date}": _Placeholder("captured_at", _DATE_REGEX, dates.parse_date),
    "{date:dmy}": _Placeholder("captured_at", _DATE_REGEX, partial(dates.parse_date, order="dmy")),
    "{date:mdy}": _Placeholder("captured_at", _DATE_REGEX, partial(dates.parse_date, order="mdy")),
}

type Captures = tuple[tuple[str, str], ...]  # The (placeholder token, matched text) pairs of one match.


class FilenamePattern:
    """A case-insensitive glob with placeholders for the patient id, the eye and the capture date.

    Parameters
    ----------
    text : str
        ``*`` matches any text within one path component, ``?`` one character and ``**/`` any number of
        directories. A pattern with a slash matches the entire relative path, and one without matches the
        file name at any depth. The extension is optional.

    Raises
    ------
    InputError
        If `text` has no placeholder, an unknown placeholder or too many tokens.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        glob = normalize_unicode(text).strip().replace("\\", "/").removeprefix("./")
        self._tokens: list[str] = _TOKEN_REGEX.findall(glob if "/" in glob else f"**/{glob}")
        for token in self._tokens:
            if token[0] in "{}" and token not in _PLACEHOLDERS:
                raise InputError(f"The pattern has {token!r}. Its fields are {', '.join(_PLACEHOLDERS)}.")
        if not any(token in _PLACEHOLDERS for token in self._tokens):
            raise InputError(f"The pattern {text!r} has no field. Add {{patient_id}}, {{eye}} or {{date}}.")
        if len(self._tokens) > _MAX_TOKENS:
            raise InputError(
                f"The pattern has {len(self._tokens)} tokens, and the limit is {_MAX_TOKENS}. "
                "Replace some of them with *."
            )

    def resolve_metadata(self, relative_path: str) -> ImageMetadata | None:
        """Extract metadata from a file's path.

        Parameters
        ----------
        relative_path : str

        Returns
        -------
        ImageMetadata or None
            None if the pattern does not match.

        Raises
        ------
        InputError
            If the match is ambiguous or a matched value is invalid.
        """
        if len(relative_path) > _MAX_PATH_LENGTH:
            raise InputError(f"The file's path is longer than {_MAX_PATH_LENGTH} characters. Shorten it.")
        path = normalize_unicode(relative_path)
        matches = self._find_matches(remove_extension(path)) or self._find_matches(path)
        values: dict[str, Any] = {}
        for token, text in (capture for captures in sorted(matches) for capture in captures):
            field, value = _PLACEHOLDERS[token].field, _parse_capture(token, text, relative_path)
            if values.setdefault(field, value) != value:
                hint = ", or use {patient_id:word} for an id of letters and digits"
                raise InputError(
                    f"The pattern matches {relative_path!r} in two ways: {token} is '{values[field]}' "
                    f"or '{value}'. Make it more specific{hint if field == 'patient_id' else ''}."
                )
        if len(matches) > 1:  # These two agree, but the search stopped there and a third might differ.
            raise InputError(f"The pattern matches {relative_path!r} in several ways. Make it more specific.")
        return ImageMetadata(**values) if matches else None

    def _find_matches(self, path: str) -> frozenset[Captures]:
        """Search until there are two distinct matches. A regular expression would conceal the second."""

        @cache
        def match_suffix(token_index: int, start: int) -> frozenset[Captures]:
            if token_index == len(self._tokens):
                return frozenset([()] if start == len(path) else [])
            token = self._tokens[token_index]
            matches: set[Captures] = set()
            for end in _iterate_end_offsets(token, path, start):
                text = fields.parse_eye(path[start:end]) if token == "{eye}" else path[start:end]
                captures = ((token, text),) if token in _PLACEHOLDERS else ()
                matches.update(captures + remainder for remainder in match_suffix(token_index + 1, end))
                # A date is greedy: a shorter match that omits its time is not a second match.
                if len(matches) > 1 or (matches and token.startswith("{date")):
                    break
            return frozenset(matches)

        return match_suffix(0, 0)


def _parse_capture(token: str, text: str, relative_path: str) -> object:
    try:
        value = None if fields.is_blank(text) else _PLACEHOLDERS[token].parse(text)
    except InputError as error:
        hint = " Or use {date:dmy} or {date:mdy}." if token == "{date}" else ""
        raise InputError(f"In {relative_path!r}: {error}{hint}") from None
    # A date in a file name comes from the camera's clock.
    return None if isinstance(value, datetime) and dates.is_reset_clock_time(value) else value


def _iterate_end_offsets(token: str, path: str, start: int) -> Iterator[int]:
    """Yield, in descending order, each offset at which `token` can end if it begins at `start`."""
    component_end = slash_index if (slash_index := path.find("/", start)) >= 0 else len(path)
    if token == "**/":
        yield from (end for end in range(len(path), start, -1) if path[end - 1] == "/")
        yield start
    elif token.startswith("*"):
        yield from range(component_end, start - 1, -1)
    elif token == "?":
        if start < component_end:
            yield start + 1
    elif token not in _PLACEHOLDERS:
        if path[start : start + len(token)].lower() == token.lower():
            yield start + len(token)
    elif _is_field_boundary(path, start):
        for end in range(component_end, start, -1):
            if _PLACEHOLDERS[token].regex.fullmatch(path, start, end) and _is_field_boundary(path, end):
                yield end


def _is_field_boundary(path: str, offset: int) -> bool:
    """Return False between two letters or two digits, so that the R of "Retina" does not match {eye}."""
    adjacent_characters = path[max(0, offset - 1) : offset + 1]
    # U+FFFD replaces an undecodable character of a zip member's name, which is presumably a letter.
    adjacent_characters = adjacent_characters.replace("\N{REPLACEMENT CHARACTER}", "x")
    return len(adjacent_characters) < 2 or not (
        adjacent_characters.isdigit() or adjacent_characters.isalpha()
    )
