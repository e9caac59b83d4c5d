"""Picture files, as upright 8-bit RGB."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

from elman.errors import ElmanError

try:
    from PIL import Image, ImageOps
except ImportError:
    raise ElmanError("Pictures need Pillow and transformers. Run: pip install 'elman[vision]'") from None

# Named, since Pillow would otherwise hand some files, such as PostScript, to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
MOST_PIXELS = 150_000_000


def read_picture(path: Path, side: int) -> Image.Image:
    """The picture as a viewer shows it, on white. A large JPEG is decoded no finer than `side` pixels need."""
    try:
        # Pillow warns of odd metadata, and of a size that is checked here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as picture:
            if picture.width * picture.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            picture.draft(None, (2 * side, 2 * side))
            ImageOps.exif_transpose(picture, in_place=True)
            return _rgb(picture)
    except Image.DecompressionBombError:
        raise ElmanError(
            f"{path} has more than {MOST_PIXELS:,} pixels, which is the most that is read. Make a smaller copy."
        ) from None
    except Image.UnidentifiedImageError:
        raise ElmanError(
            f"{path} is not a picture in one of these formats: {', '.join(FORMATS)}. Convert it or leave it out."
        ) from None
    except Exception as error:  # for a damaged file, Pillow's decoders raise errors of many kinds
        reason = getattr(error, "strerror", None) or error
        raise ElmanError(f"Cannot read the picture {path}: {reason}. Replace it or leave it out.") from error


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.nan_to_num(np.asarray(picture, np.float32), posinf=0).clip(0)
        deep = picture.mode.startswith("I;16") or (picture.mode == "I" and values.max() > 255)
        white = max(values.max(), 65535 if deep else 255 if values.max() > 1 else 1)
        picture = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def square_pixels(path: Path, side: int) -> np.ndarray:
    """[side, side, 3]. Squashed, not cropped: a caption may speak of what is at the edge."""
    return np.asarray(read_picture(path, side).resize((side, side), Image.Resampling.BICUBIC))
