"""An edited `.ts` file is refused, or gives series of one width that are safe to compute with."""

import numpy as np

from elman import ElmanError
from elman.data.ts import read_ts
from fuzzers.editing import edited

_ORIGINALS = [
    "# a note\n@problemName A\n@dimensions 2\n@classLabel true up down\n@data\n1,2,?:4,5,6:up\n3,2:1e3,-1:down\n",
    "@univariate true\n@classLabel false\n@data\n1,2,3\n4.5,NaN\n",
    "@timeStamps true\n@classLabel true\n@data\n(0,1),(2,3):(1,5):a\n(0.5,?):(1,2),(3,4):b\n",
    "@timeStamps true\n@data\n(2024-03-01 12:30:00,1),(2024-03-01T12:31:00+01:00,2):(2024-03-02,3)\n",
]
_WORDS = [*":,()?%@", "@data", "@dimensions", "@classLabel", "@timeStamps", "@targetLabel", "true", "false"]
_WORDS += ["nan", "inf", "1e999", "1e31", "1_0", "0001-01-01", "9999-12-31T23:59:59-23:59", "(1,1)", "()"]


def case(chance, folder):
    (path := folder / "a.ts").write_bytes(edited(chance.choice(_ORIGINALS), _WORDS, chance))
    try:
        series, labels = read_ts(path)
    except ElmanError:
        return False
    assert labels is None or (len(labels) == len(series) and all(labels))
    assert len({one.shape[1] for one in series}) == 1
    assert all(one.ndim == 2 and one.size and not (np.abs(one) > 1e30).any() for one in series)
    return True
