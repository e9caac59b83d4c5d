import io
import json
import os

import numpy as np
import pandas as pd
import pytest
import torch

import elman
from elman.data.examples import ExampleReader
from elman.data.options import ReadOptions
from elman.data.tables import Roles

PAIRS = [('"Good, very good', "1.10"), ("it is\x85bad", "NA"), ("None", "1.10"), ("so; so, it's fine", "NA")]


def read(data, **options):
    roles = Roles(**{role: names.split(",") for role, names in options.items()})
    return ExampleReader(ReadOptions(), roles).labelled(io.StringIO(data) if isinstance(data, str) else data)


def pairs(examples):
    inputs = [one if isinstance(one, str) else one.tolist() for one in examples.inputs]
    return list(zip(inputs, examples.labels, strict=True))


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{a}\t{b}\n" for a, b in PAIRS),
        "".join(f"{b}\t{a}\n" for a, b in PAIRS),
        "text,mood\n" + "".join(f"{quoted(a)},{b}\n" for a, b in PAIRS),
        "\ufeffid;Label;text\r\n" + "".join(f"{n};{b};{quoted(a)}\r\n" for n, (a, b) in enumerate(PAIRS)),
        "".join(json.dumps({"text": a, "label": b}) + "\n" for a, b in PAIRS),
    ],
)
def test_texts_and_labels_stay_as_written(text):
    assert pairs(read(text)) == PAIRS


def test_named_columns_and_rows_without_a_label(caplog):
    text = "title,body,stars,shop\na,b c,1,x\nd,e f,,x\ng,h i,2,y\n"
    assert pairs(read(text, target="stars", inputs="title,body")) == [("a\nb c", "1"), ("g\nh i", "2")]
    assert "Left out 1 " in caplog.text


def test_a_long_table_is_sorted_and_keeps_its_categories_at_prediction():
    text = (
        "unit;date;flow;mode;class\nb;13/03/2024;4,5;on;x\na;12/03/2024;1;on;y\nb;11/03/2024;4,25;555-0199;\n"
    )
    examples = read(text, id="unit")
    assert pairs(examples) == [([[4.25, 0], [4.5, 1]], "x"), ([[1, 1]], "y")]
    later = io.StringIO("mode,flow,unit,date\nnew,2.5,c,2024-05-01\n")
    found = ExampleReader(ReadOptions(), schema=examples.schema).unlabelled(later, 2)
    assert (pairs(found), found.names) == ([([[2.5, 0]], "")], {"unit": ["c"]})


def test_a_series_in_each_row():
    wide = "label,x1,x2,x3,x4\na,1,2,3,4\nb,5,6,,\n"
    assert pairs(read(wide)) == [([[1], [2], [3], [4]], "a"), ([[5], [6]], "b")]
    examples = read('{"a": [1, null], "b": [[2, 3], [4, 5]], "label": 0}\n')
    np.testing.assert_array_equal(examples.inputs, [[[1, 2, 3], [np.nan, 4, 5]]])


def test_a_table_without_a_header_or_labels_is_read_whole(tmp_path):
    schema = read("1\tgood day\n0\tbad day\n1\tfine\n0\tpoor\n").schema
    (tmp_path / "new.tsv").write_text("nice\nawful\n")
    assert ExampleReader(ReadOptions(), schema=schema).unlabelled(tmp_path / "new.tsv", 0).inputs == [
        "nice",
        "awful",
    ]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (
            {"a.txt": "x\n\ny\r\n", "b.txt": "z", "README.md": "hi", ".hid": "q"},
            [("x", "a"), ("y", "a"), ("z", "b")],
        ),
        ({"a/1.txt": "x\ny", "b/1.txt": "z", "notes.txt": "hi"}, [("x\ny", "a"), ("z", "b")]),
        (
            {"a/1.csv": "time,u,v\n0,1,2\n1,3,4\n", "b/1.csv": "v,u\n6,5\n"},
            [([[1, 2], [3, 4]], "a"), ([[5, 6]], "b")],
        ),
    ],
)
def test_class_folders(tmp_path, files, wanted):
    assert pairs(read(write(tmp_path, files))) == wanted


def test_a_folder_of_tables_is_not_taken_for_classes(tmp_path):
    with pytest.raises(elman.ElmanError, match="name the files rather than their folder"):
        read(write(tmp_path, {"a.txt": "good\t1\nbad\t0\n", "b.txt": "fine\t1\n"}))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("text,a,b\nu v,1,x\nw x,2,y\ny z,1,y\nq r,2,x\n", {}, "Name it with --target, out of 'a', 'b'"),
        ("run,ax,ay,label\n1,0.5,2,a\n1,0.7,3,a\n", {}, "with --id"),
        ("run,ax,label\n1,0.5,a\n1,0.7,b\n", {"id": "run"}, "line 3: a series has one label"),
        ("run,ax,label\n1,0.5,a\n,0.7,a\n", {"id": "run"}, "line 3: the --id column 'run' is empty"),
        ("text,label\na,x\n", {"target": "kind"}, "--target needs the column 'kind'"),
        ("text,label\na,x\n", {"inputs": "label", "target": "label"}, "cannot be both"),
        ("text,label\na,x\nb,x\nc,x\n", {}, "two classes or more"),
        ("text,label\n" + "".join(f"a b,{n}.5\n" for n in range(30)), {}, "use regress"),
        ("text,label\na,x\nb,y\n", {"folds": 2, "valid": "v.csv"}, "only one of --folds and --valid"),
    ],
)
def test_what_is_in_doubt_is_refused_with_the_option_to_give(text, options, message):
    with pytest.raises(elman.ElmanError, match=message):
        elman.train("classify", io.StringIO(text), steps=1, **options)


def test_every_review_is_read(data_dir):
    examples = read(sorted((data_dir / "sentiment").glob("*_labelled.txt")))
    assert (len(examples), examples.labels.count("1")) == (3000, 1500)


def test_inputs_and_labels_may_come_apart_or_zipped():
    texts, labels = zip(*PAIRS, strict=True)
    assert (
        pairs(read((list(texts), np.array(labels)))) == pairs(read(zip(texts, labels, strict=True))) == PAIRS
    )
    assert pairs(read((list(texts[:2]), list(labels[:2])))) == pairs(read(PAIRS[:2])) == PAIRS[:2]
    assert read((np.ones((4, 9, 2)), [0, 1, 0, 1])).channels == 2
    with pytest.raises(elman.ElmanError, match="each of 4 inputs, but got 3"):
        read((texts, labels[:3]))


def test_an_id_on_one_row_each_names_the_texts():
    schema = read("key,text,mood\nk1,good film,up\nk2,bad film,down\nk3,fine film,up\n", id="key").schema
    reader = ExampleReader(ReadOptions(), schema=schema)
    assert reader.unlabelled([{"text": "so so", "key": "k9"}], 0).names == {"key": ["k9"]}
    assert reader.unlabelled([{"text": "so so"}], 0).inputs == ["so so"]
    with pytest.raises(elman.ElmanError, match="in a list"):
        reader.unlabelled("so so", 0)


def test_files_of_classes_named_one_by_one(tmp_path):
    files = write(tmp_path, {"French.txt": "Le Blanc\nDupont\n", "Irish.txt": "O'Neil\n"})
    assert pairs(read(sorted(files.iterdir()))) == [
        ("Le Blanc", "French"),
        ("Dupont", "French"),
        ("O'Neil", "Irish"),
    ]


def test_a_blank_file_is_skipped_and_parts_of_a_data_set_are_no_classes(tmp_path, caplog):
    write(tmp_path, {"train/a/1.txt": "x", "train/a/2.txt": "\n", "train/b/1.txt": "y", "test/a/1.txt": "z"})
    assert pairs(read(tmp_path / "train")) == [("x", "a"), ("y", "b")]
    assert "as empty: 'a/2.txt'" in caplog.text
    with pytest.raises(elman.ElmanError, match=r"'test', 'train' look like the parts"):
        read(tmp_path)


def test_a_folder_s_tables_keep_their_channels_by_name(tmp_path):
    write(tmp_path, {"a/1.csv": "x,y\n1,2\n3,4\n", "b/1.csv": "y,x\n6,5\n"})
    examples = read(tmp_path)
    assert pairs(examples) == [([[1, 2], [3, 4]], "a"), ([[5, 6]], "b")]
    assert ExampleReader(ReadOptions(), schema=examples.schema).unlabelled(tmp_path / "b/1.csv", 2).inputs[
        0
    ].tolist() == [[5, 6]]
    write(tmp_path, {"b/2.csv": "x,z\n1,2\n"})
    with pytest.raises(elman.ElmanError, match=r"needs the column 'y', but .*2.csv"):
        read(tmp_path)


def test_predicting_on_a_folder_of_known_classes_goes_by_line(tmp_path):
    write(tmp_path, {"a.txt": "one\ntwo\n", "b.txt": "three\n"})
    by_line = ExampleReader(ReadOptions(), classes=["a", "b"]).unlabelled(tmp_path, 0)
    assert (by_line.inputs, by_line.names) == (["one", "two", "three"], {"file": ["a.txt", "a.txt", "b.txt"]})
    documents = ExampleReader(ReadOptions(), classes=["a", "c"]).unlabelled(tmp_path, 0)
    assert documents.inputs == ["one\ntwo\n", "three\n"]


def test_a_model_scores_one_file_of_a_class_that_it_knows(tmp_path):
    write(tmp_path, {"Irish.txt": "Adam\nAhern\n", "Welsh.txt": "Bevan\nBowen\n"})
    reader = ExampleReader(ReadOptions(), classes=["French", "Irish"])
    assert pairs(reader.labelled(tmp_path / "Irish.txt")) == [("Adam", "Irish"), ("Ahern", "Irish")]
    with pytest.raises(elman.ElmanError, match="in the form that it was trained on") as error:
        reader.labelled(tmp_path / "Welsh.txt")
    assert "--" not in str(error.value).replace(str(tmp_path), "")


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_a_table_from_a_pipe_is_read_once():
    schema = read("text,label\ngood day,a\nbad day,b\n").schema
    out, into = os.pipe()
    os.write(into, b"n,text\n1,so so\n")
    os.close(into)
    assert ExampleReader(ReadOptions(), schema=schema).unlabelled(f"/dev/fd/{out}", 0).inputs == ["so so"]
    os.close(out)


def test_arrays_in_cells_and_labels_that_pandas_marks_as_missing():
    series = [np.arange(2000.0), np.array([0.5, np.nan])]
    examples = read(pd.DataFrame({"x": series, "label": ["a", "b"]}))
    for got, wanted in zip(examples.inputs, series, strict=True):
        np.testing.assert_array_equal(got[:, 0], wanted)
    assert read((["u", "v", "w"], pd.array([1, None, 0], "Int64"))).labels == ["1", "0"]


def test_true_is_one_category_however_it_is_spelled():
    schema = read("run,on,label\n1,True,a\n1,False,a\n2,True,b\n2,False,b\n", id="run").schema
    later = io.StringIO('{"run": 2, "on": true}\n{"run": 2, "on": "FALSE"}\n')
    assert ExampleReader(ReadOptions(), schema=schema).unlabelled(later, 2).inputs[0].tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_tensors_are_series_and_labels():
    examples = read((torch.randn(4, 10, 2, requires_grad=True), torch.arange(4) % 2))
    assert (examples.labels, examples.inputs[0].shape) == (["0", "1", "0", "1"], (10, 2))


@pytest.mark.parametrize(
    ("classes", "expected"), [(["1", "2"], ["1", "2"]), (["1", "1.0", "2.00"], ["1.0", "2.00"])]
)
def test_a_label_matches_its_class_in_another_spelling_unless_training_had_both(classes, expected):
    reader = ExampleReader(ReadOptions(), classes=classes)
    assert reader.labelled(io.StringIO("text,label\ngood,1.0\nbad,2.0\n")).labels == expected


@pytest.mark.parametrize(
    "data",
    [
        [("good", ["x", "y"]), ("bad", ["y", "x"])],
        '{"text": "good", "label": ["x", "y"]}\n{"text": "bad", "label": ["y", "x"]}\n',
        pd.DataFrame({"text": ["good", "bad"], "label": [["x", "y"], ["y", "x"]]}),
        pd.DataFrame({"text": ["good", "bad"], "label": [{"x", "y"}, ("y", "x")]}),
        "__label__x __label__y good\n__label__y __label__x bad\n",
    ],
)
def test_an_example_may_have_several_labels(data):
    assert read(data).label_lists() == [["x", "y"]] * 2
    if not isinstance(data, str):
        with pytest.raises(elman.ElmanError, match="one label"):
            ExampleReader(ReadOptions(), target="class").labelled(data)


def test_labels_as_columns_of_flags_or_as_an_indicator_matrix():
    text = "text,spam,rude\nbuy now,1,0\nhi,0.0,no\nbuy fool,TRUE,1\n"
    assert read(text, target="spam,rude").label_lists() == [["spam"], [], ["rude", "spam"]]
    with pytest.raises(elman.ElmanError, match=r"line 5: the column 'rude' holds '7'"):
        read(text + "so,1,7\n", target="spam,rude")
    assert read((["a", "b", "c"], np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0]]))).label_lists() == [
        ["0", "2"],
        [],
        ["1"],
    ]
    one_hot = read((["a", "b", "c"], torch.eye(3)))
    assert (one_hot.target, one_hot.labels, one_hot.label_type) == ("class", ["0", "1", "2"], "int")
    ranges = ["(0, 10]", "(1, 2)", "[a, b]"]
    assert read((["a", "b", "c"], ranges)).labels == ranges


def test_fasttext_files():
    text = "__label__good nice and quick\n__label__bad broke in a day\n"
    assert pairs(examples := read(text)) == [("nice and quick", "good"), ("broke in a day", "bad")]
    assert (
        ExampleReader(ReadOptions(), schema=examples.schema).unlabelled(io.StringIO(text), 0).inputs
        == examples.inputs
    )


@pytest.mark.parametrize("names", ["a,b,c,d,e", "s1,s2,s3,s4,s5"])
def test_a_table_of_dated_sensors_is_not_classified_by_its_dates(names):
    rows = "".join(f"2024-01-{day:02} 10:00,1,2,3,4,{day},{day // 15}\n" for day in range(1, 29))
    with pytest.raises(elman.ElmanError, match=r"--id.*tag"):
        read(f"date,{names},label\n{rows}")


def test_texts_that_look_like_numbers_take_an_option():
    text = "code,label\n007,a\nnull,b\n12,a\n"
    with pytest.raises(elman.ElmanError, match="--as-text"):
        read(text)
    assert ExampleReader(ReadOptions(as_text="code")).labelled(io.StringIO(text)).inputs == [
        "007",
        "null",
        "12",
    ]


def test_an_array_that_looks_channel_first_gets_a_notice(caplog):
    read((np.ones((4, 100, 3)), [0, 1, 0, 1]))
    assert not caplog.text
    read((np.ones((4, 3, 100)), [0, 1, 0, 1]))
    assert "3 steps of 100 channels" in caplog.text
