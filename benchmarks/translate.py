"""`elman train translate` with its defaults, on test data.

    python benchmarks/translate.py [cmudict] [multi30k] [--minutes M] [--attention none] [--keep FOLDER]

cmudict takes each word's first pronunciation, without stress marks or comments, and scores a random 5% of the
words. Training holds out its own validation part from the other 95%. multi30k trains German to English,
validates on `val` and scores `test_2016_flickr`. The targets are for two cores: 5 minutes, and 25.
"""

import argparse
import random
import re
import time
from pathlib import Path

from data import lines, public
from sacrebleu.metrics import BLEU

import elman
from elman.cli.figures import print_figures


def cmudict(train):
    entries = (line.partition("#")[0].split(maxsplit=1) for line in lines(public("cmudict/cmudict.dict")))
    pairs = [(word, re.sub(r"\d", "", sounds).strip()) for word, sounds in entries if not word.endswith(")")]
    random.Random(0).shuffle(pairs)
    test, rest = pairs[: len(pairs) // 20], pairs[len(pairs) // 20 :]
    model = train(rest, 5)
    figures = model.evaluate(test)
    print_figures(model, figures)
    long = model.evaluate([pair for pair in test if len(pair[0]) >= 12])
    print(f"\nword error {1 - figures['exact_match']:.1%} (target: 31%)", end=", ")
    print(f"and {1 - long['exact_match']:.1%} on the {long['count']} words of 12 letters or more")


def multi30k(train):
    rest, valid, test = (
        [public("multi30k") / f"{part}.{language}" for language in ("de", "en")]
        for part in ("train", "val", "test_2016_flickr")
    )
    model = train(rest, 25, valid=valid)
    print_figures(model, model.evaluate(test))
    bleu = BLEU(lowercase=True)
    score = bleu.corpus_score(model.predict(test[0]), [lines(test[1])])
    print(f"\nlower-cased BLEU {score.score:.1f} (target: 31)\n{score}\n{bleu.get_signature()}")


def main():
    parts = {"cmudict": cmudict, "multi30k": multi30k}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="cmudict or multi30k; default: both")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="default: the target's")
    budget.add_argument("--steps", type=int)
    parser.add_argument("--attention")
    parser.add_argument("--cell")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to save the models")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    options = {name: getattr(given, name) for name in ("steps", "attention", "cell", "threads")}

    for name in given.parts or parts:

        def train(data, minutes, name=name, **more):
            began = time.monotonic()
            minutes = None if given.steps else given.minutes or minutes
            model = elman.train("translate", data, minutes=minutes, **options, **more)
            seconds, run = time.monotonic() - began, model.training
            print(f"\n{name}: {model}\n{seconds:.0f} s, {run['epochs']:.1f} epochs", end=", ")
            print(f"kept step {run['best_step']:,} of {run['steps']:,}\n")
            if given.keep:
                given.keep.mkdir(parents=True, exist_ok=True)
                label = "-".join(filter(None, [name, given.cell, given.attention]))
                model.save(given.keep / f"{label}.elman")
            return model

        parts[name](train)


if __name__ == "__main__":
    main()
