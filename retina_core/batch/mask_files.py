"""Discovery of the mask files that replace an image's segmentations."""

from pathlib import Path, PurePosixPath

from retina_core.options import MASK_NAMES

MASK_EXTENSIONS = (".png", ".tif", ".tiff", ".gif", ".bmp")


def find_mask_files(mask_directory: Path, image_name: str) -> dict[str, Path]:
    """Return by mask name the files `a/left.jpg/vessels.png` or `vessels/a/left.png` of `a/left.jpg`."""
    mask_paths = {}
    for mask_name in MASK_NAMES:
        stems = (f"{image_name}/{mask_name}", f"{mask_name}/{PurePosixPath(image_name).with_suffix('')}")
        candidates = (mask_directory / (stem + extension) for stem in stems for extension in MASK_EXTENSIONS)
        if path := next(filter(Path.is_file, candidates), None):
            mask_paths[mask_name] = path
    return mask_paths
