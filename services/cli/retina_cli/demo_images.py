"""The images of the demonstration clinic: a public-domain sample, and altered copies of it."""

import io
import random
from importlib.resources import files

from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter

# A left eye, by Mikael Häggström (CC0), from scikit-image's wheel.
_SAMPLE_FILE = files("skimage") / "data" / "retina.jpg"
_FOVEA_PX = (705, 705)
_EXUDATE_CENTRE_PX = (900, 620)
_HAEMORRHAGE_ABSORPTION = (45, 115, 70)  # of 255, per RGB channel
_EXUDATE_BRIGHTENING = (30, 85, 15)


def read_sample() -> bytes:
    """Return the unaltered sample."""
    return _SAMPLE_FILE.read_bytes()


def create_blurred_copy() -> bytes:
    """Return the sample underexposed and out of focus, as a JPEG file."""
    return _encode_jpeg(
        ImageEnhance.Brightness(_open_sample().filter(ImageFilter.GaussianBlur(12))).enhance(0.45)
    )


def create_copy_with_lesions() -> bytes:
    """Return the sample with synthetic haemorrhages and hard exudates, as a JPEG file."""
    image, generator = _open_sample(), random.Random(0)
    haemorrhages = _draw_spots(image.size, generator, _FOVEA_PX, 200, 30, 13, _HAEMORRHAGE_ABSORPTION)
    exudates = _draw_spots(image.size, generator, _EXUDATE_CENTRE_PX, 35, 18, 7, _EXUDATE_BRIGHTENING)
    return _encode_jpeg(ImageChops.add(ImageChops.multiply(image, ImageChops.invert(haemorrhages)), exudates))


def _draw_spots(
    size: tuple[int, int],
    generator: random.Random,
    centre_px: tuple[int, int],
    position_sigma_px: float,
    spot_count: int,
    max_radius_px: float,
    colour: tuple[int, int, int],
) -> Image.Image:
    """Return a black image with soft ellipses of `colour`, normally distributed around `centre_px`."""
    layer = Image.new("RGB", size)
    canvas = ImageDraw.Draw(layer)
    for _ in range(spot_count):
        x, y = (generator.gauss(coordinate, position_sigma_px) for coordinate in centre_px)
        x_radius, y_radius = (generator.uniform(max_radius_px / 3, max_radius_px) for _ in range(2))
        canvas.ellipse((x - x_radius, y - y_radius, x + x_radius, y + y_radius), colour)
    return layer.filter(ImageFilter.GaussianBlur(1.5))


def _open_sample() -> Image.Image:
    return Image.open(io.BytesIO(read_sample()))


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()
