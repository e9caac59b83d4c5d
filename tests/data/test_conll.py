import io

import pandas as pd
import pytest

from elman.data.conll import read_tagged, read_untagged, split_words
from elman.data.options import ReadOptions
from elman.data.sentences import tagged_sentences, untagged_sentences
from elman.errors import ElmanError


def row(number, word, upos="_", xpos="_"):
    return "\t".join([number, word, "_", upos, xpos, "_", "0", "root", "_", "_"]) + "\n"


def conllu(a="AUX", b="PART", c="NUM"):
    words = (
        row("1-2", "don't") + row("1", "do", a, "VB") + row("2", "n't", b, "RB") + row("2.1", "go", "VERB")
    )
    return f"# text = don't\n{words}\n{row('1', '10 000', c, 'CD')}\n"


def pairs(document):
    return [list(zip(one.words, one.tags, strict=True)) for one in document.sentences]


def test_conllu_reads_words_only_and_changes_nothing_but_their_tags():
    document = read_tagged(io.StringIO(conllu()))
    assert pairs(document) == [[("do", "AUX"), ("n't", "PART")], [("10 000", "NUM")]]
    assert document.with_tags([["a", "b"], ["c"]]) == conllu("a", "b", "c")


@pytest.mark.parametrize("target", ["XPOS", "5"])
def test_another_column(target):
    assert read_tagged(io.StringIO(conllu()), target=target).sentences[0].tags == ["VB", "RB"]


@pytest.mark.parametrize("gap", ["\t", " ", "   "])
def test_two_columns_keep_hashes_and_quotes_as_words(gap):
    text = '# id = 1\n-DOCSTART-|O\n\n#|O\n#tag|B-X\n"|O \n \n\nNA|O'.replace("|", gap).replace("\n", "\r\n")
    assert pairs(read_tagged(io.StringIO(text))) == [[("#", "O"), ("#tag", "B-X"), ('"', "O")], [("NA", "O")]]


def test_of_more_columns_the_last_is_the_tag():
    document = read_tagged(io.StringIO("EU NNP B-NP B-ORG\nacts VBZ B-VP O\n"))
    assert document.with_tags([["x", "y"]]) == "EU NNP B-NP x\nacts VBZ B-VP y\n"


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("a X\nb\nc X\n", None, "line 2: expected 2 columns"),
        ("a\nb\n", None, "the open file has one column"),
        (conllu() + "1\tcut\n", None, "line 9: expected a word's number"),
        (conllu(), "form", "--target must be one of lemma, upos"),
        ("a X\n", "3", "--target must be a column's number from 2 to 2"),
    ],
)
def test_faults(text, target, message):
    with pytest.raises(ElmanError, match=message):
        read_tagged(io.StringIO(text), target=target)


@pytest.mark.parametrize(
    ("name", "text", "written"),
    [
        ("a.txt", "one two\n\nthree\n", "one/X two/X\n\nthree/X\n"),
        ("a.txt", "one N\ntwo _\n\nthree N\n", "one X\ntwo X\n\nthree X\n"),
        ("a.txt", "# a note\none\tP\ntwo\tQ\n", "# a note\none\tX\ntwo\tX\n"),
        ("a.conll", "one\ntwo\n\nthree\n", "one\tX\ntwo\tX\n\nthree\tX\n"),
        ("a.txt", conllu("_", "_", "_"), conllu("X", "X", "X")),
    ],
)
def test_a_file_to_tag_comes_back_in_its_own_form(tmp_path, name, text, written):
    (tmp_path / name).write_text(text)
    document = read_untagged(tmp_path / name, "utf-8", None, ["N"])
    assert document.with_tags([["X"] * len(one.words) for one in document.sentences]) == written


def test_plain_text_is_cut_as_treebanks_cut_it():
    text = "I don't pay Jo's $3.50 (U.S.)... see https://a.org/b, cafe\u0301!"
    assert (
        "|".join(split_words(text))
        == "I|do|n't|pay|Jo|'s|$|3.50|(|U.S.|)|...|see|https://a.org/b|,|cafe\u0301|!"
    )


def test_english_web_treebank(data_dir):
    path = data_dir / "ud_english_ewt" / "en_ewt-ud-dev.conllu"
    document = read_tagged(path)
    assert len(document.sentences) == path.read_text("utf-8").count("# sent_id")
    assert document.with_tags(one.tags for one in document.sentences) == path.read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "Token\tLabel\nAnn\tB-PER\nran\tO\n\nGo\tO\n",
        "# from a paper\n1\tAnn\tB-PER\n2\tran\tO\n\n1\tGo\tO\n",
        "\n# from a paper\nword tag\nAnn B-PER\nran O\n\nGo O\n",
        "id word tag\n1 Ann B-PER\n2 ran O\n\n1 Go O\n",
    ],
)
def test_a_header_and_the_words_numbers_are_no_words(text):
    document = read_tagged(io.StringIO(text))
    assert [(one.words, one.tags) for one in document.sentences] == [
        (["Ann", "ran"], ["B-PER", "O"]),
        (["Go"], ["O"]),
    ]
    assert document.with_tags([["B-PER", "O"], ["O"]]) == text


def test_json_is_not_read_as_columns():
    with pytest.raises(ElmanError, match="is JSON"):
        read_tagged(io.StringIO('{"tokens": ["a"], "tags": ["O"]}\n'))


@pytest.mark.parametrize(
    "text",
    [
        "1\tin\tO\t-\t-\n2\tLeith\tB-LOC\t-\tx1\n",
        "word\ttag\tlemma\nin\tO\tin\nLeith\tB-LOC\tleith\n",
        "tag\tword\nO\tin\nB-LOC\tLeith\n",
        "# global.columns = ID FORM NER MISC\n1\tin\tO\t_\n2\tLeith\tB-LOC\t_\n",
    ],
)
def test_the_tags_need_not_be_last(text):
    assert pairs(read_tagged(io.StringIO(text))) == [[("in", "O"), ("Leith", "B-LOC")]]


def test_two_columns_of_spans_need_the_option():
    with pytest.raises(ElmanError, match="--target 2 or --target 3"):
        read_tagged(io.StringIO("in\tO\tO\tx\nLeith\tB-LOC\tB-ORG\ty\n"))


@pytest.mark.parametrize("data", ["in O\nLeith B-LOC\n", {"sentence": [1], "word": ["in"], "tag": ["O"]}])
def test_a_target_that_the_data_lacks_is_refused_unless_it_is_a_trained_model_s(data):
    def read(**trained):
        source = io.StringIO(data) if isinstance(data, str) else pd.DataFrame(data)
        return tagged_sentences(source, ReadOptions(), "nre", **trained)

    with pytest.raises(ElmanError, match=r"--target.*'nre'"):
        read()
    assert read(trained=True)[0].tags[0] == "O"


def test_a_table_s_sentences_keep_their_names():
    table = pd.DataFrame({"sentence": [1, 1, 2, 7], "word": [*"abcd"]})
    sentences = untagged_sentences(table, ReadOptions(), None, [])
    assert [(one.name, one.words) for one in sentences] == [("1", ["a", "b"]), ("2", ["c"]), ("7", ["d"])]
