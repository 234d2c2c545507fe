"""The file names and colours of the artifacts. Imports no numerical library, so that the API can use it."""

from typing import get_args

from retina_core.result import LesionType

# Based on the Okabe-Ito palette. Within a layer, colours also differ in lightness, and junctions in shape.
LEGEND: dict[str, dict[str, tuple[int, int, int]]] = {
    "vessels": {"artery": (255, 110, 20), "undecided": (190, 190, 190), "vein": (40, 150, 255)},
    "junctions": {"bifurcation (ring)": (255, 255, 255), "crossing (square)": (240, 228, 66)},
    "trees": {},
    "anatomy": {"disc, cup and fovea": (0, 230, 170)},
    "lesions": {
        "exudates": (255, 255, 120),
        "haemorrhages": (230, 90, 200),
        "microaneurysms": (86, 215, 255),
        "cotton-wool spots": (255, 255, 255),
    },
}
EVIDENCE_COLOUR = (0, 255, 200)
TREE_COLOURS = (
    (255, 255, 255),
    (230, 159, 0),
    (86, 180, 233),
    (0, 158, 115),
    (240, 228, 66),
    (0, 114, 178),
    (213, 94, 0),
    (204, 121, 167),
)
ARTIFACT_NAMES = (
    "overlay.jpg",
    "preview.jpg",
    "trees.jpg",
    "trees.graphml",
    "diabetes_evidence.jpg",
    *(f"{mask}.png" for mask in ("vessels", "av", "disc", "cup", "trees", *get_args(LesionType))),
    *(f"layer_{layer}.png" for layer in LEGEND),
)
