"""An edited CoNLL file is refused, or gives a tag for each word and can be written again with new ones."""

from elman import ElmanError
from elman.data.conll import read_tagged, read_untagged
from fuzzers.editing import edited

_ROW = "{}\t{}\t_\t{}\t_\t_\t0\troot\t_\t_\n".format
_ORIGINALS = [
    "# text = don't go\n"
    + _ROW("1-2", "don't", "_")
    + _ROW(1, "do", "AUX")
    + _ROW(2, "n't", "PART")
    + "\n"
    + _ROW(1, "New York", "PROPN")
    + _ROW("1.1", "is", "AUX"),
    "-DOCSTART- -X- O\n\nEU NNP B-ORG\nrejects VBZ O\n\n# # O\nPeter NNP B-PER\n",
    "word\ttag\nthe\tO\n#hen\tAUX\n\nran\t_\n",
    "1 the O\n2 hen AUX\n\n1 ran O\n",
    "Don't mail a.b@c.org at 3.30, see https://example.org/a... U.S. firms\n\nand more\n",
]
_WORDS = [*"_#=.@'", "-DOCSTART-", "1-2", "1.1", "word", "tag", "O", "AUX", "a.", "http://", "n't", "\t\t"]
_TARGETS = [None] * 8 + ["upos", "misc", "2", "3", "0", "99", "\xb2", "9" * 5000, ""]


def case(chance, folder):
    path = folder / f"a.{chance.choice(['conll', 'txt', 'txt', 'conllu'])}"
    path.write_bytes(edited(chance.choice(_ORIGINALS), _WORDS, chance))
    target, tagged = chance.choice(_TARGETS), chance.random() < 0.5
    try:
        document = (
            read_tagged(path, "utf-8", target)
            if tagged
            else read_untagged(path, "utf-8", target, {"O", "AUX"})
        )
    except ElmanError:
        return False
    written = document.with_tags([["NEW"] * len(one.words) for one in document.sentences])
    assert written.count("NEW") == sum(len(one.words) for one in document.sentences)
    if document.column is not None:
        assert all(len(one.words) == len(one.tags) == len(one.lines) > 0 for one in document.sentences)
        assert all(all(one.tags) for one in document.sentences)
    return True
