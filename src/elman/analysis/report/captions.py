"""A page of pictures with their captions."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from elman.analysis.report.page import Gallery, Picture, Section, check_page, write_page
from elman.data import captions
from elman.data.images import read_picture
from elman.wording import counted

Captions = Sequence[tuple[captions.Picture, str | None]]  # None where a picture could not be read
MOST_PICTURES = 1000  # about 20 MB
_SIDE = 360
_REFERENCES = 5


def writing(path: str | os.PathLike[str]) -> Callable[[Captions], None]:
    """What writes the page. A path that will not do is refused now, before any picture is read."""
    check_page(path)
    return lambda results: _write(path, results)


def _write(path: str | os.PathLike[str], results: Captions) -> None:
    written = [(picture, caption) for picture, caption in results if caption is not None]
    shown = written[:MOST_PICTURES]
    different = len({caption for _, caption in written})
    verdict = [
        f"{len(written):,} pictures got {counted(different, 'different caption')}."
        if len(written) > 1
        else "The model's caption for one picture."
    ]
    if any(picture.captions for picture, _ in shown):
        verdict.append("Under the model's caption are the file's name and the captions that the data gives.")
    if len(shown) < len(written):
        verdict.append(f"The first {len(shown):,} are shown.")
    cards = [
        Picture(_thumbnail(picture.path), caption, [picture.name, *picture.captions[:_REFERENCES]])
        for picture, caption in shown
    ]
    sections = [Section("Pictures", [Gallery(cards)])]
    if unread := [picture.name for picture, caption in results if caption is None]:
        sections.append(Section("Could not be read", unread))
    write_page(path, "Captions", verdict, sections)


def _thumbnail(path: Path) -> bytes:
    """Of the pixels alone: a photograph's metadata can say where it was taken."""
    picture = read_picture(path, _SIDE)
    picture.thumbnail((_SIDE, _SIDE))
    picture.info.clear()
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=80)
    return file.getvalue()
