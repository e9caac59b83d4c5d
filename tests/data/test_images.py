import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from elman.data.images import read_image, square_pixels
from elman.errors import ElmanError

GREYS = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def read(image, path, **options):
    image.save(path, **options)
    return np.asarray(read_image(path, 224))


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (Image.fromarray(GREYS), "grey.png"),
        (Image.fromarray(GREYS).convert("LA"), "opaque.png"),
        (Image.fromarray(GREYS).convert("P"), "palette.gif"),
        (Image.fromarray(GREYS).convert("CMYK"), "print.tiff"),
        (Image.fromarray(GREYS.astype(np.uint16) * 257), "deep.png"),
        (Image.fromarray((GREYS.astype(np.uint16) * 257).astype(">u2")), "deep.tiff"),
        (Image.fromarray(GREYS.astype(np.uint16) * 257), "deep.pgm"),
        (Image.fromarray(GREYS.astype(np.float32) / 255), "float.tiff"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_grey_gives_the_same_pixels(image, name, tmp_path):
    np.testing.assert_array_equal(read(image, tmp_path / name), np.dstack([GREYS] * 3))


def test_what_is_transparent_shows_white(tmp_path):
    pixels = np.array([[[0, 0, 0, 0], [0, 0, 200, 255], [0, 0, 0, 128]]], np.uint8)
    assert read(Image.fromarray(pixels), tmp_path / "a.png").tolist() == [[[255] * 3, [0, 0, 200], [127] * 3]]
    indexed = Image.new("P", (2, 1))
    indexed.putpalette([0, 0, 0, 9, 8, 7])
    indexed.putdata([0, 1])
    assert read(indexed, tmp_path / "p.png", transparency=0).tolist() == [[[255] * 3, [9, 8, 7]]]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_photograph_is_turned_upright(orientation, turns, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(GREYS, turns))
    pixels = read(stored, tmp_path / f"a.{suffix}", exif=exif, quality=100)
    np.testing.assert_allclose(pixels[..., 0].astype(int), GREYS, atol=2)


def test_a_wide_image_keeps_its_edges(tmp_path):
    pixels = np.zeros((200, 2000, 3), np.uint8)
    pixels[:, :250] = 255
    Image.fromarray(pixels).save(tmp_path / "wide.jpg")
    square = square_pixels(tmp_path / "wide.jpg", 32)
    assert square.shape == (32, 32, 3)
    assert square[:, :2].min() > 250
    assert square[:, 6:].max() < 5


@pytest.mark.parametrize("size", [13_000, 60_000])  # below and above Pillow's own limit
def test_an_enormous_image_is_refused_by_its_header(size, tmp_path):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", size, size) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ElmanError, match=r"huge\.png has more than 150,000,000 pixels"):
        read_image(path, 224)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "bmp", "tiff"])
def test_a_file_cut_short_is_named(suffix, tmp_path):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    whole = path.read_bytes()
    for size in (0, 10, 40, len(whole) // 2):
        path.write_bytes(whole[:size])
        with pytest.raises(ElmanError, match=f"cut.{suffix}"):
            read_image(path, 224)


def test_postscript_is_not_handed_to_another_program(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(ElmanError, match=r"a\.jpg is not an image"):
        read_image(tmp_path / "a.jpg", 224)
