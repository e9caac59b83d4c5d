"""A tiny file for every task, with options under which it trains in a moment."""

import numpy as np
import pandas as pd
from images import COLOURS, draw, save_encoder, tiny_resnet

WORDS = ["red", "fox", "ran", "over", "the", "hill", "and", "slept"]


def tiny(task, folder):
    """The data's path, and the options."""
    random = np.random.default_rng(0)
    sentences = [random.choice(WORDS, n).tolist() for n in random.integers(2, 7, 60)]
    lines = [" ".join(words) for words in sentences]
    path, options = folder / f"{task}.csv", {"hidden": 8, "batch": 5}
    if task == "text":
        path = folder / "text.txt"
        path.write_text("\n".join(lines))
        options |= {"window": 8}
    elif task == "tag":
        path = folder / "tag.conll"
        path.write_text("\n\n".join("\n".join(f"{word} L{len(word)}" for word in one) for one in sentences))
    elif task == "classify":
        pd.DataFrame({"text": lines, "label": ["ab"["fox" in line] for line in lines]}).to_csv(
            path, index=False
        )
    elif task == "translate":
        pd.DataFrame({"source": lines, "target": [line[::-1] for line in lines]}).to_csv(path, index=False)
    elif task == "caption":
        names = [draw(folder / f"{n}.png", [*COLOURS][n % 4], n).name for n in range(20)]
        pd.DataFrame({"image": names * 3, "caption": lines}).to_csv(path, index=False)
        options |= {"encoder": str(save_encoder(folder / "encoder", tiny_resnet()))}
    else:
        pd.DataFrame(random.normal(size=(200, 2)), columns=["x", "y"]).to_csv(path, index=False)
        options |= {"horizon": 4} if task == "forecast" else {"window": 8, "target": "y"}
    return path, options
