import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import elman
from elman.analysis.report.forecast import _draw, forecast_plotter
from elman.tasks.forecast.prediction import Chart


def chart(history, levels=(), title="load"):
    quantiles = {level: np.full(5, level - 0.5) for level in levels}
    return Chart(title, np.arange(-len(history), 0), history, np.arange(5), np.zeros(5), quantiles)


def test_values_between_gaps_are_seen(tmp_path):
    forecast_plotter(tmp_path / "a.png")([chart(np.tile([np.nan, 1.0], 30) * np.linspace(0, 1, 60))])
    pixels = np.array(Image.open(tmp_path / "a.png").convert("L"))
    assert (pixels[50:300, 150:800] < 100).sum() > 100


def test_each_band_has_its_own_colour():
    _draw(axes := Figure().add_subplot(), chart(np.zeros(30), (0.05, 0.25, 0.75, 0.95, 0.6)))
    bands, labels = (part[2:] for part in axes.get_legend_handles_labels())
    assert labels == ["5% to 95%", "25% to 75%", "50% to 60%"]
    reds = [band.get_facecolor()[0, 0] for band in bands]
    assert reds[0] > reds[1] > reds[2]


def test_a_name_that_the_font_lacks_gets_one_notice(tmp_path, caplog, recwarn):
    for kind in ("svg", "png"):
        forecast_plotter(tmp_path / f"a.{kind}")([chart(np.zeros(30), title="\u9500\u91cf")])
        assert caplog.text.count("lacks some of these") == (kind == "png")
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_a_long_season_does_not_crowd_out_the_forecast(monkeypatch):
    frame, charts = pd.DataFrame({"y": np.sin(np.arange(900) / 16)}), []
    model = elman.train("forecast", frame, horizon=7, season=100, steps=1, hidden=8, progress=False)
    monkeypatch.setattr("elman.analysis.report.forecast.forecast_plotter", lambda path: charts.extend)
    model.predict(frame, plot="a.png")
    assert len(charts[0].history) == 70
