"""The fonts of the PDF report. System fonts are ignored, so that every server produces the same document."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import typst
from fontTools.ttLib import TTFont  # type: ignore[import-untyped]

from retina_core.exceptions import ConfigurationError

# The distribution and the file pattern of each font family, in fallback order.
FONT_FILES = {
    "Noto Sans": ("fontpkg-noto-sans", "fontpkg_noto_sans/files/NotoSans[[]*.ttf"),
    **{
        f"Noto Sans {script.title()}": (
            f"fontpkg-noto-sans-{script}",
            f"fontpkg_noto_sans_{script}/files/*.ttf",
        )
        for script in ("arabic", "devanagari", "khmer", "tamil", "telugu", "thai")
    },
    "Hind Siliguri": ("fontpkg-hind-siliguri", "fontpkg_hind_siliguri/files/*-Regular.ttf"),  # Bengali
    "Noto Sans CJK JP": ("noto-cjk-sans-jp-regular", "noto_cjk_sans_jp_regular/*.otf"),
    # Armenian, Georgian, Hebrew and Lao
    "DejaVu Sans": ("matplotlib", "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"),
}


@cache
def load_fonts() -> typst.Fonts:
    """Load the fonts of `FONT_FILES`. Raise `ConfigurationError` if one is unreadable."""
    directories = [path.parent for path in _list_font_paths()]
    fonts = typst.Fonts(include_system_fonts=False, include_embedded_fonts=False, font_paths=directories)
    if missing_families := FONT_FILES.keys() - fonts.families():  # Typst would omit the text without an error
        raise ConfigurationError(f"The font families {sorted(missing_families)} could not be loaded.")
    return fonts


def escape_missing_glyphs(text: str) -> str:
    """Replace each character that no font contains with its code point, such as `[U+1200]`."""
    code_points = _load_code_points()
    return "".join(
        character if ord(character) in code_points or character.isspace() else f"[U+{ord(character):04X}]"
        for character in text
    )


def _list_font_paths() -> list[Path]:
    return [
        next(Path(str(distribution(name).locate_file(""))).glob(pattern))
        for name, pattern in FONT_FILES.values()
    ]


@cache
def _load_code_points() -> frozenset[int]:
    code_points: set[int] = set()
    for path in _list_font_paths():
        with TTFont(path, lazy=True) as font:
            code_points.update(font.getBestCmap())
    return frozenset(code_points)
