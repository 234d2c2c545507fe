"""The definition of every biomarker, from which results, CSV columns and the data dictionary derive."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

type Half = Literal["temporal", "superior", "inferior"]

GROUPS = {"": "all vessels", "artery_": "arteries", "vein_": "veins"}
STATISTICS = {"mean": "Mean", "median": "Weighted median", "sd": "Standard deviation"}
MICROMETRES = "µm"
# The biomarkers that summaries show, and whose repeatability is evaluated.
MAIN_BIOMARKERS = (
    "crae",
    "crve",
    "avr",
    "artery_tortuosity",
    "vein_tortuosity",
    "fractal_dimension",
    "vessel_density",
    "bifurcation_theta_median",
    "bifurcation_lambda_median",
)

_REGION = "measuring region"
_THESIS = "Abbasi-Sureshjani, thesis 3.3.1"
_KNUDTSON = "Knudtson 2003"
_THIS_PROJECT = "this project"


@dataclass(frozen=True)
class Biomarker:
    """A catalogue entry. Its fields are published in the data dictionary."""

    name: str
    unit: str
    definition: str
    region: str
    source: str

    @property
    def vessel(self) -> str:
        """The vessels that are measured: "artery", "vein" or "all"."""
        if self.name.startswith(("artery_", "crae")):
            return "artery"
        return "vein" if self.name.startswith(("vein_", "crve")) else "all"

    @property
    def is_anatomical(self) -> bool:
        """Whether the value describes the eye. Pixel lengths and visibility describe the image."""
        return self.unit != "px" and "_seen" not in self.name and not self.name.endswith("_vessels")


@dataclass(frozen=True)
class Zone:
    """An annulus from 0.5 to `outer_distance` disc diameters beyond the disc margin."""

    suffix: str
    title: str
    outer_distance: float
    half: Half | None = None

    @property
    def noun_phrase(self) -> str:
        """The title as it is written within a sentence."""
        return f"the {self.title}" if self.half else self.title

    @property
    def max_vessel_count(self) -> int:
        """The number of widest vessels that are combined into an equivalent calibre."""
        return 3 if self.half else 6

    @property
    def min_vessel_count(self) -> int:
        """The number of vessels required for an equivalent calibre."""
        return 2 if self.half else 4


ZONES = (
    Zone("", "zone B", 1.0),
    Zone("_zone_c", "zone C", 2.0),
    Zone("_temporal", "temporal half of zone B", 1.0, "temporal"),
    Zone("_zone_c_temporal", "temporal half of zone C", 2.0, "temporal"),
    Zone("_superior", "superior half of zone B", 1.0, "superior"),
    Zone("_inferior", "inferior half of zone B", 1.0, "inferior"),
)

# The further regions of `SUBREGION_MEASURES`, by the suffix of the biomarker's name.
SUBREGIONS: dict[str, Zone | Half] = {
    "_zone_b": ZONES[0],
    "_zone_c": ZONES[1],
    "_superior": "superior",
    "_inferior": "inferior",
}
SUBREGION_MEASURES = ("tortuosity", "vessel_density", "fractal_dimension")

BIFURCATION_MEASURES = (
    Biomarker("d0", MICROMETRES, "the parent's width", _REGION, _THESIS),
    Biomarker("d1", MICROMETRES, "the wider daughter's width", _REGION, _THESIS),
    Biomarker("d2", MICROMETRES, "the narrower daughter's width", _REGION, _THESIS),
    Biomarker("theta", "degrees", "the angle between the daughters, θ1 + θ2", _REGION, _THESIS),
    Biomarker("theta1", "degrees", "the wider daughter's angle from the parent's line", _REGION, _THESIS),
    Biomarker("theta2", "degrees", "the narrower daughter's angle from the parent's line", _REGION, _THESIS),
    Biomarker("lambda", "ratio", "the bifurcation index, d2 / d1", _REGION, _THESIS),
    Biomarker("alpha", "ratio", "the asymmetry ratio, d2² / d1²", _REGION, _THESIS),
    Biomarker("lambda1", "ratio", "d1 / d0", _REGION, _THESIS),
    Biomarker("lambda2", "ratio", "d2 / d0", _REGION, _THESIS),
    Biomarker("gamma", "ratio", "the area ratio, (d1² + d2²) / d0²", _REGION, _THESIS),
    Biomarker("chi", "exponent", "the χ of d0^χ = d1^χ + d2^χ, where d0 > d1", _REGION, _THESIS),
    Biomarker("rho", "ratio", "the departure from Murray's law, ∛(d0³ − d1³ − d2³) / d0", _REGION, _THESIS),
)

VESSEL_MEASURES = (
    Biomarker(
        "width",
        MICROMETRES,
        "Width between the steepest edges; trimmed mean, weighted by width",
        _REGION,
        _THIS_PROJECT,
    ),
    Biomarker(
        "tortuosity",
        "ratio",
        "Arc over chord of every 1.5 mm window; trimmed mean",
        _REGION,
        "Hart 1999",
    ),
    Biomarker("curvature", "1/mm", "Absolute curvature; trimmed mean", _REGION, "Hart 1999"),
    Biomarker(
        "tortuosity_density",
        "1/mm",
        "(n − 1) / n times the summed arc over chord excess of a vessel's n turns, over its length",
        _REGION,
        "Grisan 2008",
    ),
    Biomarker(
        "fractal_dimension", "dimension", "Box dimension of the vessel mask", _REGION, "Minkowski-Bouligand"
    ),
    Biomarker(
        "vessel_density",
        "share",
        "Length times width of the resolved vessels, over the area",
        _REGION,
        _THIS_PROJECT,
    ),
    Biomarker("bifurcation_count", "count", "Number of detected bifurcations", _REGION, _THIS_PROJECT),
)

OTHER_MEASURES = (
    Biomarker("crossing_count", "count", "Number of detected crossings", _REGION, _THIS_PROJECT),
    Biomarker(
        "crossing_angle",
        "degrees",
        "Median acute angle at which arteries cross veins",
        _REGION,
        _THIS_PROJECT,
    ),
    Biomarker(
        "crossing_vein_ratio",
        "ratio",
        "Median of the vein's width beside a crossing artery over its width away from the crossing",
        _REGION,
        _THIS_PROJECT,
    ),
    Biomarker("region_seen", "share", "Visible fraction of the measurement region", _REGION, _THIS_PROJECT),
)

DISC_MEASURES = tuple(
    Biomarker(name, unit, definition, "disc", _THIS_PROJECT)
    for name, unit, definition in (
        ("disc_diameter", MICROMETRES, "Diameter of a circle with the disc's area"),
        ("disc_height", MICROMETRES, "Vertical extent of the disc"),
        ("disc_width", MICROMETRES, "Horizontal extent of the disc"),
        ("cup_height", MICROMETRES, "Vertical extent of the cup"),
        ("cup_width", MICROMETRES, "Horizontal extent of the cup"),
        ("cup_to_disc_ratio", "ratio", "Height of the cup over height of the disc; above clinical estimates"),
        ("cup_to_disc_ratio_horizontal", "ratio", "Width of the cup over width of the disc"),
    )
)


def iterate_zone_biomarkers(zone: Zone) -> Iterator[Biomarker]:
    """Yield the calibre biomarkers of `zone`."""
    for name, vessels, coefficient in (("crae", "arteries", 0.88), ("crve", "veins", 0.95)):
        definition = (
            f"Equivalent calibre of the {zone.max_vessel_count} widest {vessels}, "
            f"paired as {coefficient} √(a² + b²)"
        )
        yield Biomarker(name + zone.suffix, MICROMETRES, definition, zone.title, _KNUDTSON)
        yield Biomarker(
            f"{name}{zone.suffix}_vessels",
            "count",
            f"Number of {vessels} measured",
            zone.title,
            _THIS_PROJECT,
        )
    yield Biomarker(
        f"avr{zone.suffix}", "ratio", "Artery over vein equivalent calibre", zone.title, _KNUDTSON
    )
    yield Biomarker(
        f"zone_seen{zone.suffix}",
        "share",
        "Visible fraction of the zone",
        zone.title,
        _THIS_PROJECT,
    )


def _iterate_vessel_biomarkers() -> Iterator[Biomarker]:
    for prefix, group in GROUPS.items():
        for template in VESSEL_MEASURES:
            yield replace(template, name=prefix + template.name, definition=f"{template.definition}; {group}")


def _iterate_biomarkers() -> Iterator[Biomarker]:
    for zone in ZONES:
        yield from iterate_zone_biomarkers(zone)
    yield from _iterate_vessel_biomarkers()
    yield from OTHER_MEASURES
    yield from DISC_MEASURES
    for prefix, group in GROUPS.items():
        for template in BIFURCATION_MEASURES:
            for statistic, title in STATISTICS.items():
                name = f"{prefix}bifurcation_{template.name}_{statistic}"
                yield replace(template, name=name, definition=f"{title} of {template.definition}; {group}")
    for suffix, subregion in SUBREGIONS.items():
        title = subregion.title if isinstance(subregion, Zone) else f"{subregion} half of the {_REGION}"
        for biomarker in _iterate_vessel_biomarkers():
            if biomarker.name.removeprefix(f"{biomarker.vessel}_") in SUBREGION_MEASURES:
                yield replace(biomarker, name=biomarker.name + suffix, region=title)


def _iterate_with_pixel_variants() -> Iterator[Biomarker]:
    for biomarker in _iterate_biomarkers():
        yield biomarker
        if biomarker.unit == MICROMETRES:
            yield replace(biomarker, name=f"{biomarker.name}_px", unit="px")


CATALOGUE = {biomarker.name: biomarker for biomarker in _iterate_with_pixel_variants()}
