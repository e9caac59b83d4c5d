"""Small files, in the working folder, with the names that the manual's examples use."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import soundfile
from images import draw, save_encoder, tiny_resnet
from onnx_models import one_node

import elman
from elman.data.audio import Sound, write_audio

ROOT = Path(__file__).parents[1]
MGU = """
import elman
from elman.ops import linear, sigmoid, tanh

@elman.cell
def mgu(x, h):
    f = sigmoid(linear("f", x, h))
    return (1 - f) * h + f * tanh(linear("n", x, f * h))
"""


def write_all():
    for write in (tables, effects, texts, clips, pictures, models):
        write()
    Path("my_cells.py").write_text(MGU)
    shutil.copytree(ROOT / "examples", "examples")


def tables():
    random, rows = np.random.default_rng(0), 100
    x, y = random.random((2, rows)).round(2)
    hours, days = (pd.date_range("2024-01-01", periods=rows, freq=unit) for unit in "hD")
    reviews = {"title": "Works", "body": [f"for {n} days or so" for n in range(rows)], "stars": [1, 5] * 50}
    rain = {"day": days, "rain": x, "wind": ["NW", "S"] * 50}
    frames = {
        "load": {"time": hours, "kw": y, "temperature": x},
        "sales": {"day": days, "sold": y, "price": x},
        "prices": {"day": days, "price": x},
        "rain": rain,
        "river": rain | {"flow": y},
        "reviews": reviews,
        "other": reviews,
        "sensors": {
            "trial": np.arange(rows) // 5,
            "ax": x,
            "flow": x,
            "level": y,
            "activity": ["walk"] * 50 + ["run"] * 50,
        },
    }
    for name, columns in frames.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    Path("BasicMotions_TRAIN.ts").write_text(
        "@classLabel true a b\n@data\n" + "".join(f"{n},2,3:a\n3,1,{n}:b\n" for n in range(5))
    )


def effects():
    dry = np.random.default_rng(0).normal(0, 0.1, 2000)
    soundfile.write("dry.wav", dry, 8000)
    soundfile.write("wet.wav", np.tanh(9 * dry), 8000)


def texts():
    for name in ("input", "plays", "other", "held-out", "news", "sonnets"):
        Path(f"{name}.txt").write_text("ROMEO: To be or not to be, JULIET, that is the question.\n" * 20)
    Path("new.txt").write_text("Works well.\n")
    words = enumerate([("The", "DET"), ("fox", "NOUN")], 1)
    sentence = "".join(f"{at}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for at, (word, tag) in words)
    for part in ("train", "dev", "val", "test"):
        Path(f"{part}.conllu").write_text(f"{sentence}\n" * 10)
        for language, noun in (("de", "Hunde"), ("en", "dogs")):
            Path(f"{part}.{language}").write_text("".join(f"{n} {noun}\n" for n in range(12)))


def clips():
    for at, name in enumerate(
        ["door.wav", *(f"clips/{word}/{n}.wav" for word in ("yes", "no") for n in range(3))]
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_audio(name, Sound(np.sin(np.arange(800, dtype="f4") / (at + 1))[:, None], 8000))


def pictures():
    names = ["dog.jpg", "beach.png", "holiday/sea.jpg", *(f"{n}.png" for n in range(9))]
    for seed, name in enumerate(names):
        draw(Path(name), "red", seed)
    for part in ("train", "dev", "test"):
        pd.DataFrame({"image": names, "caption": "A red ball."}).to_csv(f"{part}.csv", index=False)
    save_encoder(Path("encoder"), tiny_resnet())


def models():
    quickly = {"steps": 1, "hidden": 4, "threads": 1, "progress": False}
    elman.train("text", "plays.txt", **quickly).save("plays.elman")
    elman.train("forecast", "load.csv", target="kw", horizon=24, **quickly).save("load.elman")
    tutorial = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    exec(tutorial.split("```python")[1].split("```")[0], {})  # writes room.csv
    elman.train("regress", "room.csv", target="inside", **quickly).save("room.elman")
    elman.save(elman.nn.GRU(2, 2), "next.elman")
    denoiser = one_node("GRU")
    denoiser.graph.node[0].name = "GRU_153"
    onnx.save(denoiser, "denoiser.onnx")
