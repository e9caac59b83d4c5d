import json
import os

import pandas as pd
import pytest

from elman.data.captions import read_captioned, read_images
from elman.data.options import ReadOptions
from elman.errors import ElmanError

ROWS = [
    ("1.jpg", "A dog, running."),
    ("2 b.png", 'A "stop" sign'),
    ("1.jpg", "Café #1"),
    ("cat.jpg", "A cat"),
]
WANTED = {"1.jpg": ["A dog, running.", "Café #1"], "2 b.png": ['A "stop" sign'], "cat.jpg": ["A cat"]}
FRAME = pd.DataFrame(ROWS, columns=["image", "caption"])
COCO = {
    "info": {},
    "images": [{"id": number, "file_name": name} for number, name in enumerate(WANTED)],
    "annotations": [{"image_id": list(WANTED).index(name), "caption": f"{text} \n"} for name, text in ROWS],
}
TOKENS = "".join(f"{name}#{number}\t{text}\n" for number, (name, text) in enumerate(ROWS))


def touch(folder, names=WANTED):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def found(images):
    assert all(image.path.is_file() for image in images)
    return {image.path.name: image.captions for image in images}


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(index=False),
        "\ufeff" + FRAME.to_csv(sep=";", lineterminator="\r\n", header=["Image", "Caption"]),
        FRAME[["caption", "image"]].to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, header=False),
        FRAME.to_csv(index=False, header=["file_name", "text"]),
        FRAME.to_json(orient="records", lines=True),
        FRAME.to_json(orient="records"),
        TOKENS,
        "\ufeff\n" + TOKENS.replace("\t", " ").replace("\n", "\r\n\r\n"),
        FRAME.assign(image=FRAME["image"] + "#0").to_csv(index=False, header=False),
        json.dumps(COCO),
        json.dumps({"description": "Mine", **COCO}, indent=1),
    ],
    ids=[
        "csv",
        "excel",
        "tsv",
        "bare",
        "hub",
        "jsonl",
        "json",
        "tokens",
        "retyped",
        "resaved",
        "coco",
        "own coco",
    ],
)
def test_every_form_gives_the_same_images(text, tmp_path):
    touch(tmp_path)
    assert found(read_captioned(write(tmp_path / "captions.txt", text), ReadOptions())) == WANTED


@pytest.mark.parametrize(
    ("listing", "text", "folder"),
    [
        ("Flickr8k_text/Flickr8k.token.txt", TOKENS, "Flicker8k_Dataset"),
        ("captions.txt", FRAME.to_csv(index=False), "Images"),
        ("annotations/captions_train2017.json", json.dumps(COCO), "train2017"),
    ],
    ids=["flickr", "kaggle", "coco"],
)
def test_the_well_known_sets_are_read_as_they_unpack(listing, text, folder, tmp_path):
    touch(tmp_path / folder)
    assert found(read_captioned(write(tmp_path / listing, text), ReadOptions())) == WANTED


def test_a_folder_among_the_data_says_where_the_images_are(tmp_path):
    touch(tmp_path / "elsewhere")
    data = [write(tmp_path / "a.txt", TOKENS), tmp_path / "elsewhere"]
    assert found(read_captioned(data, ReadOptions())) == found(read_images(data, ReadOptions())) == WANTED


def test_each_table_has_its_own_folder_and_a_image_has_many_spellings(tmp_path, monkeypatch):
    touch(tmp_path, ["a/p/x.jpg", "b/p/x.jpg"])
    first = write(tmp_path / "a/t.csv", "image,caption\np/x.jpg,one\np\\x.jpg,two\n./p/x.jpg ,three\n")
    second = write(tmp_path / "b/t.csv", "image,caption\np/x.jpg,four\n")
    monkeypatch.chdir(tmp_path)
    images = read_captioned(
        [first, second, pd.DataFrame({"image": ["b/p/x.jpg"], "caption": ["five"]})], ReadOptions()
    )
    assert [image.captions for image in images] == [["one", "two", "three"], ["four", "five"]]


def test_a_image_without_a_caption_is_named_but_can_be_predicted_on(tmp_path, caplog):
    table = write(tmp_path / "t.csv", "image,caption\na.jpg,one\nb.jpg,\nc.jpg,NA\n")
    assert [image.captions for image in read_captioned(table, ReadOptions())] == [["one"], ["NA"]]
    assert "no caption: 'b.jpg'" in caplog.text
    for listing in (
        table,
        write(tmp_path / "u.csv", "image\na.jpg\nb.jpg\nc.jpg\n"),
        write(tmp_path / "v.txt", "a.jpg\nb.jpg\nc.jpg\n"),
    ):
        assert [image.name for image in read_images(listing, ReadOptions())] == ["a.jpg", "b.jpg", "c.jpg"]


def test_a_folder_gives_its_images_in_order(tmp_path):
    touch(tmp_path, ["b.JPG", "a.png", "more/c.webp", "notes.txt", "._a.png", ".thumbs/d.jpg"])
    assert list(found(read_images(tmp_path, ReadOptions()))) == ["a.png", "b.JPG", "c.webp"]
    with pytest.raises(ElmanError, match="Expected a file of captions"):
        read_captioned(tmp_path, ReadOptions())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("photo,words\na.jpg,one\nb.jpg,two\n", "needs the column 'image', but .* has 'photo', 'words'"),
        ("image\na.jpg\nb.jpg\n", "needs the column 'caption'"),
        ("image,caption\na.jpg,one\n,two\nc.jpg,three\n", "line 3: the column 'image' must name an image"),
        ("image,caption\na.jpg,\n", "none of the 1 images"),
        ("a.jpg#0\tone\n\nand more\n", "line 3: expected NAME.jpg#0"),
        (json.dumps(COCO)[:-20], "not valid JSON"),
        (json.dumps(COCO | {"annotations": [{"image_id": 0, "bbox": []}]}), "not COCO's file of captions"),
        (json.dumps(COCO | {"images": []}), "a caption for the image_id 0"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(ElmanError, match=message):
        read_captioned(write(tmp_path / "t.txt", text), ReadOptions())


def test_coco_s_one_line_has_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("elman.data.text._PIECE", 30)
    monkeypatch.setattr("elman.data.text.MAX_LINE", 40)
    assert len(read_captioned(write(tmp_path / "a.json", json.dumps(COCO)), ReadOptions())) == 3


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_pipe_is_read_once():
    out, into = os.pipe()
    os.write(into, b"a.jpg,one\nb.jpg,two\n")
    os.close(into)
    assert [image.captions for image in read_captioned(f"/dev/fd/{out}", ReadOptions())] == [["one"], ["two"]]
    os.close(out)
