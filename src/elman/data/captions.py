"""Images with their captions: from a table, Flickr's token file or COCO JSON, or images on their own."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from elman.data.options import ReadOptions
from elman.data.sources import (
    each_source,
    files_under,
    is_file,
    is_folder,
    is_path,
    name_of,
    reopened,
)
from elman.data.tables import Table, list_columns, read_table
from elman.data.tables.reader import JSON_LIST, is_binary_table
from elman.data.text import read_records
from elman.errors import ElmanError

log = logging.getLogger("elman")
Row = tuple[str, str]  # an image's name as written, and a caption or nothing
# HEIC is not read, but a phone's folder is full of it, and each is better named than passed over.
_IMAGE = re.compile(r"\.(jpe?g|jfif|png|webp|avif|gif|bmp|tiff?|p[pgb]m|hei[cf])$", re.IGNORECASE)
_TOKEN_LINE = re.compile(r"([^\t]+?\.[\w.]+)#\d+(?:[\t ]+(.*))?")
_COCO = re.compile(r'\s*\{(?s:.*?)"(images|annotations)"\s*:\s*\[')
_JSON_VALUE = re.compile(f"{_COCO.pattern}|{JSON_LIST.pattern}")
_NUMBER = re.compile(r"#\d+$")  # as a token file keeps it, once it is saved as a table
_IMAGE_COLUMNS = ("image", "file_name", "filename", "image_name", "image_path", "path")
_CAPTION_COLUMNS = ("caption", "text", "comment")
_USUAL_FOLDERS = ("images", "Images", "Flicker8k_Dataset", "Flickr8k_Dataset", "flickr30k-images")
_SAMPLE = 50


@dataclass(frozen=True)
class ListedImage:
    name: str  # as the user wrote it
    path: Path
    captions: list[str] = field(default_factory=list)


def read_captioned(data: Any, options: ReadOptions, folders: Sequence[Path] = ()) -> list[ListedImage]:
    """Each image that has a caption, once. Folders among the data, or in `folders`, say where images are."""
    listings = [source for source in each_source(data) if not is_folder(source)]
    if not listings or any(map(_is_image, listings)):
        raise ElmanError(
            "Expected a file of captions, but got only images: give a table with the columns image and "
            "caption, Flickr's token file, or COCO JSON. A folder beside it says where the images are."
        )
    folders = [*image_folders(data), *folders]
    images = _merged(one for source in listings for one in _read_listing(source, options, folders, True))
    captioned = [image for image in images if image.captions]
    if not captioned:
        raise ElmanError(f"Expected captions, but none of the {len(images):,} images listed has one.")
    if bare := [image.name for image in images if not image.captions]:
        log.warning(f"Left out, as they have no caption: {list_columns(bare, 5)}.")
    return captioned


def read_images(data: Any, options: ReadOptions) -> list[ListedImage]:
    """Each image once, in the order given, with any captions that the data has for it."""
    sources = each_source(data)
    listed = not all(is_folder(source) or _is_image(source) for source in sources)
    images: list[ListedImage] = []
    for source in sources:
        if is_folder(source):
            images += [] if listed else _read_folder(Path(source))
        elif _is_image(source):
            images.append(ListedImage(str(source), Path(source)))
        else:
            images += _read_listing(source, options, image_folders(data), False)
    if not images:
        raise ElmanError("Expected images, a folder of them or a table that lists them, but got none.")
    return _merged(images)


def image_folders(data: Any) -> list[Path]:
    return [Path(source) for source in each_source(data) if is_folder(source)]


def _is_image(source: Any) -> bool:
    return is_path(source) and bool(_IMAGE.search(str(source)))


def _merged(images: Iterable[ListedImage]) -> list[ListedImage]:
    found: dict[str, ListedImage] = {}
    for one in images:
        found.setdefault(os.path.abspath(one.path), ListedImage(one.name, one.path)).captions.extend(
            one.captions
        )
    return list(found.values())


def _read_folder(folder: Path) -> list[ListedImage]:
    paths = list(filter(_is_image, files_under(folder)))
    if not paths:
        raise ElmanError(f"The folder {folder} holds no images, such as .jpg or .png files.")
    return [ListedImage(str(path), path) for path in paths]


def _read_listing(
    source: Any, options: ReadOptions, folders: Sequence[Path], captioned: bool
) -> list[ListedImage]:
    is_text = is_file(source) and not is_binary_table(source)
    text = read_records(source, options.encoding, one_value=_JSON_VALUE) if is_text else ""
    if _TOKEN_LINE.fullmatch(text.lstrip().partition("\n")[0].strip()):
        rows = _token_rows(text, name_of(source))
    elif _COCO.match(text):
        rows = _coco_rows(text, name_of(source))
    else:
        rows = _table_rows(_read_table(source, text, options), captioned)
    names = [name.replace("\\", "/") for name, _ in rows]
    folder = _folder_of(names, Path(source) if is_path(source) else None, folders)
    return [
        ListedImage(written, folder / name, [" ".join(caption.split())] if caption.strip() else [])
        for name, (written, caption) in zip(names, rows, strict=True)
    ]


def _folder_of(names: list[str], listing: Path | None, given: Sequence[Path]) -> Path:
    """Where the names start from: beside the listing, or where the well-known sets unpack their images."""
    places = [*given, listing.parent if listing else Path()]
    if listing:
        split = listing.stem.rpartition("_")[2]  # captions_train2017.json goes with train2017/
        usual = (split, f"images/{split}", *_USUAL_FOLDERS)
        places += [
            base / name for base in (listing.parent, listing.absolute().parent.parent) for name in usual
        ]
    sample = names[:: len(names) // _SAMPLE + 1]
    return max(places, key=lambda place: sum(os.path.isfile(place / name) for name in sample))


def _token_rows(text: str, source: str) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if found := _TOKEN_LINE.fullmatch(line):
            rows.append((found[1], found[2] or ""))
        elif line:
            raise ElmanError(
                f"{source}, line {number}: expected NAME.jpg#0, a tab and a caption, but got {line!r:.60}."
            )
    return rows


def _coco_rows(text: str, source: str) -> list[Row]:
    try:
        document = json.loads(text)
        names = {str(image["id"]): image["file_name"].strip() for image in document["images"]}
        notes = [
            (str(note["image_id"]), (note["caption"] or "").strip())
            for note in document.get("annotations", ())
        ]
    except (ValueError, RecursionError) as error:
        raise ElmanError(f"{source} is not valid JSON: {error}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ElmanError(
            f'{source} is not COCO\'s file of captions, whose "images" each have an id and a file_name, and whose '
            f'"annotations" each have an image_id and a caption ({type(error).__name__}: {error}).'
        ) from error
    if unlisted := [number for number, _ in notes if number not in names]:
        raise ElmanError(f'{source} has a caption for the image_id {unlisted[0]:.40}, which "images" lacks.')
    return [(name, "") for name in names.values()] + [(names[number], caption) for number, caption in notes]


def _read_table(source: Any, text: str, options: ReadOptions) -> Table:
    def read(options: ReadOptions) -> Table:
        return read_table(reopened(text, source) if text else source, options, ["image"])

    table = read(options)
    named_as_images = any(_is_image(_NUMBER.sub("", name)) for name in table.names)  # so that was no header
    return read(replace(options, header=False)) if named_as_images else table


def _table_rows(table: Table, captioned: bool) -> list[Row]:
    image = _column(table, _IMAGE_COLUMNS, 0) or table.find("image", "The caption task")
    caption = _column(table, _CAPTION_COLUMNS, 1) or (captioned and table.find("caption", "The caption task"))
    names = [_NUMBER.sub("", name.strip()) for name in table.texts(image).tolist()]
    if "" in names:
        raise ElmanError(
            f"{table.place(names.index(''))}: the column {image!r} must name an image, but is empty."
        )
    return list(zip(names, table.texts(caption).tolist() if caption else [""] * len(names), strict=True))


def _column(table: Table, names: Sequence[str], place: int) -> str | None:
    if not table.has_header:
        return table.names[place] if place < len(table.names) <= 2 else None
    return next((own for name in names for own in table.names if own.casefold() == name), None)
