"""A page of images with their captions."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from elman.analysis.report.page import Gallery, Image, Section, check_page, write_page
from elman.data.captions import ListedImage
from elman.data.images import read_image
from elman.wording import counted

Captions = Sequence[tuple[ListedImage, str | None]]  # None where an image could not be read
MAX_IMAGES = 1000  # about 20 MB
_THUMBNAIL_SIZE = 360
_REFERENCES = 5


def captions_reporter(path: str | os.PathLike[str]) -> Callable[[Captions], None]:
    """Returns a function that writes the page. A bad path is refused now, before any image is read."""
    check_page(path)
    return lambda results: _write(path, results)


def _write(path: str | os.PathLike[str], results: Captions) -> None:
    written = [(image, caption) for image, caption in results if caption is not None]
    shown = written[:MAX_IMAGES]
    different = len({caption for _, caption in written})
    verdict = [
        f"{len(written):,} images got {counted(different, 'different caption')}."
        if len(written) > 1
        else "The model's caption for one image."
    ]
    if any(image.captions for image, _ in shown):
        verdict.append("Under the model's caption are the file's name and the captions that the data gives.")
    if len(shown) < len(written):
        verdict.append(f"The first {len(shown):,} are shown.")
    cards = [
        Image(_thumbnail(image.path), caption, [image.name, *image.captions[:_REFERENCES]])
        for image, caption in shown
    ]
    sections = [Section("Images", [Gallery(cards)])]
    if unread := [image.name for image, caption in results if caption is None]:
        sections.append(Section("Could not be read", unread))
    write_page(path, "Captions", verdict, sections)


def _thumbnail(path: Path) -> bytes:
    """Holds only the pixels: a photograph's metadata can reveal where it was taken."""
    image = read_image(path, _THUMBNAIL_SIZE)
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    image.info.clear()
    file = io.BytesIO()
    image.save(file, "JPEG", quality=80)
    return file.getvalue()
