"""Each task's usual data, several times over, for scale.py.

The copies must not fall together, so each has its letters shifted along the alphabet, its rows later in time, or
its pictures under new names with new checksums. Vocabularies therefore grow faster than real ones do.
"""

import json
from string import ascii_lowercase, ascii_uppercase

from data import lines, public


def shifted(text, by):
    alphabets = ascii_lowercase, ascii_uppercase
    return text.translate(str.maketrans("".join(alphabets), "".join(a[by:] + a[:by] for a in alphabets)))


def write(path, parts, copies):
    """The lines that `parts(by)` gives for each shift."""
    path.parent.mkdir(exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        for by in range(copies):
            file.writelines(f"{line}\n" for line in parts(by))
    return path


def write_shifted(path, texts, copies):
    return write(path, lambda by: (shifted(text, by) for text in texts), copies)


def text(folder, copies):
    plays = lines(public("tinyshakespeare/input.txt"))
    test = write_shifted(folder / "test.txt", plays[-len(plays) // 10 :], copies)
    return [write_shifted(folder / "train.txt", plays, copies)], [test], None


def classify(folder, copies):
    for source in public("names").glob("*.txt"):
        names = lines(source)
        write_shifted(folder / "train" / source.name, names, copies)
        write_shifted(folder / "test" / source.name, names[::5], copies)
    new = [name for path in sorted((folder / "test").iterdir()) for name in lines(path)]
    return [folder / "train"], [folder / "test"], write_shifted(folder / "new.txt", new, 1)


def tag(folder, copies):
    def part(name):
        rows = [line.split("\t") for line in lines(public(f"ud_english_ewt/en_ewt-ud-{name}.conllu"))]

        def copy(by):
            return ("\t".join([row[0], *(shifted(word, by) for word in row[1:2]), *row[2:]]) for row in rows)

        return write(folder / f"{name}.conllu", copy, copies)

    return [part("train")], [part("test")], folder / "test.conllu"


def hourly(folder, copies, frame):
    """The first four fifths to train on, and the whole to score and predict, which is how `eval` is used."""
    import pandas as pd

    frame = pd.concat([frame] * copies, ignore_index=True)
    frame.insert(0, "time", pd.date_range("1990-01-01", periods=len(frame), freq="h"))
    frame[: len(frame) * 4 // 5].to_csv(folder / "train.csv", index=False)
    frame.to_csv(folder / "all.csv", index=False)
    return folder / "train.csv", folder / "all.csv"


def regress(folder, copies):
    import pandas as pd

    train, whole = hourly(folder, copies, pd.read_csv(public("timeseries/pollution.csv")).loc[:, "pm2.5":])
    return [train, "--target", "pm2.5"], [whole], whole


def forecast(folder, copies):
    import pandas as pd

    train, whole = hourly(folder, copies, pd.read_csv(public("etth1/ETTh1.csv")).drop(columns="date"))
    return [train, "--horizon", 96], [whole], whole


def translate(folder, copies):
    train, test = (
        [write_shifted(folder / name, lines(public(f"multi30k/{name}")), copies) for name in names]
        for names in (["train.de", "train.en"], ["test_2016_flickr.de", "test_2016_flickr.en"])
    )
    return train, test, test[0]


def caption(folder, copies):
    def part(name):
        header, *rows = lines(public(f"flickr8k/{name}.csv"))
        pairs = [row.split(",", 1) for row in rows]
        (folder / name).mkdir()
        for source in map(public, {f"flickr8k/{picture}" for picture, _ in pairs}):
            for by in range(copies):  # a JPEG reader ignores what follows the picture
                (folder / name / f"{by}-{source.name}").write_bytes(source.read_bytes() + bytes([by]))

        def copy(by):
            yield from [header] * (by == 0)
            yield from (f"{name}/{by}-{path.split('/')[-1]},{shifted(text, by)}" for path, text in pairs)

        return write(folder / f"{name}.csv", copy, copies)

    return [part("train"), "--encoder", stand_in(folder / "encoder")], [part("test")], folder / "test"


def stand_in(folder):
    """An encoder whose features are as large as ResNet-50's, and cost next to nothing."""
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(hidden_size=2048, num_hidden_layers=0, image_size=32, patch_size=8)
    ViTModel(config).save_pretrained(folder)
    settings = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


# Each gives the arguments of train and of eval, and the file to predict for.
TASKS = {make.__name__: make for make in (text, classify, tag, regress, forecast, translate, caption)}
