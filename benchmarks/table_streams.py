"""The time of a step of a table model's stream, alone and in a batch of 1,000. It uses the public interface only.

python benchmarks/table_streams.py
"""

import timeit
from functools import partial

import numpy as np
import pandas as pd

import elman

STREAMS, ROUNDS = 1000, 7


def microseconds(step, rows):
    call = partial(step, rows)
    calls = max(1, round(0.03 / timeit.timeit(call, number=1)))
    return np.median(timeit.repeat(call, number=calls, repeat=ROUNDS)) / calls * 1e6


def main():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(STREAMS, 9)), columns=[*"abcdefgh", "y"])
    frame["wind"] = random.choice([*"NESW"], STREAMS)
    quick = {"target": "y", "hidden": 64, "layers": 1, "steps": 1, "threads": 1, "progress": False}
    print(f"microseconds a step, 64 units, 8 numbers and a category a row; medians of {ROUNDS}")
    for task, options in {"regress": {}, "forecast": {"horizon": 8, "window": 32}}.items():
        model = elman.train(task, frame, **options, **quick)
        values = frame[model.stream().inputs]
        forms = {"dicts": frame.to_dict("records"), "lists": values.to_numpy().tolist(), "DataFrame": frame}
        print(
            f"{task:9} one stream, a dict      {microseconds(model.stream().step, forms['dicts'][0]):9,.1f}"
        )
        for name, rows in forms.items():
            print(
                f"{task:9} {STREAMS:,} streams, {name:9}{microseconds(model.streams(STREAMS).step, rows):9,.0f}"
            )


if __name__ == "__main__":
    main()
