"""Image files, as upright 8-bit RGB."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

from elman.errors import ElmanError

try:
    from PIL import Image, ImageOps
except ImportError:
    raise ElmanError("Images need Pillow and transformers. Run: pip install 'elman[vision]'") from None

# Named, since Pillow would otherwise hand some files, such as PostScript, to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
MAX_PIXELS = 150_000_000


def read_image(path: Path, size: int) -> Image.Image:
    """The image as a viewer shows it, on white. A large JPEG is decoded no finer than `size` pixels need."""
    try:
        # Pillow warns of odd metadata, and of a size that is checked here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (2 * size, 2 * size))
            ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image)
    except Image.DecompressionBombError:
        raise ElmanError(
            f"{path} has more than {MAX_PIXELS:,} pixels, which is the most that is read. Make a smaller copy."
        ) from None
    except Image.UnidentifiedImageError:
        raise ElmanError(
            f"{path} is not an image in one of these formats: {', '.join(FORMATS)}. Convert it or leave it out."
        ) from None
    except Exception as error:  # for a damaged file, Pillow's decoders raise errors of many kinds
        reason = getattr(error, "strerror", None) or error
        raise ElmanError(f"Cannot read the image {path}: {reason}. Replace it or leave it out.") from error


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        deep = image.mode.startswith("I;16") or (image.mode == "I" and values.max() > 255)
        white = max(values.max(), 65535 if deep else 255 if values.max() > 1 else 1)
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def square_pixels(path: Path, size: int, resample: int = Image.Resampling.BICUBIC) -> np.ndarray:
    """[size, size, 3]. Squashed, not cropped: a caption may speak of what is at the edge."""
    return np.asarray(read_image(path, size).resize((size, size), resample))
