"""The example that draws the plot in the docs."""

import runpy
from pathlib import Path


def test_it_plots_cars_closer_than_sample(tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_decoders.py"))["main"]
    curves = main(["--runs", "30", "--out", str(tmp_path / "plot.png")])
    ((sample_calls, sample_distance),), ((cars_calls, cars_distance),) = curves["Sample"], curves["Cars, first output"]
    assert sample_calls == 6 < cars_calls
    assert cars_distance < 0.4 < sample_distance
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
