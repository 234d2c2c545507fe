"""Normalization of `patients.search_text`. The result is stored, so a change here requires a migration."""

import unicodedata

from retina_core.metadata.person_names import strip_diacritics


def build_search_text(*texts: str | None) -> str:
    """Join `texts`, case-folded and without apostrophes or Latin, Greek and Cyrillic diacritics."""
    decomposed_text = unicodedata.normalize("NFKD", " ".join(filter(None, texts))).casefold()
    return strip_diacritics(decomposed_text)
