"""Normalization of condition names. Conditions are stored verbatim and compared in normalized form."""

import re
from collections.abc import Iterable

CONDITION_COLUMN_PREFIX = "condition_"

_SYNONYM_PATTERNS = {
    "healthy": "healthy|control|normal",
    "ifg": "ifg|impaired_fasting_(glucose|glyca?emia)",
    "igt": "igt|impaired_glucose_tolerance",
    "type_1_diabetes": "t1dm?|dm_?1|type_?(1|i)_diabetes(_mellitus)?|diabetes(_mellitus)?_type_?(1|i)",
    "type_2_diabetes": "t2dm?|dm_?2|type_?(2|ii)_diabetes(_mellitus)?|diabetes(_mellitus)?_type_?(2|ii)",
    "hypertension": "hypertension|htn|high_blood_pressure",
}
_DIABETES_PATTERN = re.compile("diabet|^(dm|n?iddm|lada|mody)$")
_EXCLUSION_PATTERN = re.compile("(^|_)(pre|non?|not|without)_?diabet|insipidus|family|history|risk|suspect")


def normalize_condition(condition: str) -> str:
    """Return the canonical name, such as `type_2_diabetes` for `Type 2 diabetes` and `T2DM`."""
    name = re.sub(r"[\s_-]+", "_", condition.casefold())
    matches = (canonical for canonical, pattern in _SYNONYM_PATTERNS.items() if re.fullmatch(pattern, name))
    return next(matches, name)


def is_diabetic(conditions: Iterable[str] | None) -> bool:
    """Return whether any of `conditions` implies diabetes mellitus."""
    names = map(normalize_condition, conditions or ())
    return any(_DIABETES_PATTERN.search(name) and not _EXCLUSION_PATTERN.search(name) for name in names)
