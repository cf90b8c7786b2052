"""A table as a DataFrame."""

import io

import pandas as pd

import dgbench
from support import tiny


def test_the_dataframe_is_the_csv(cli):
    assert dgbench.dataframe(dgbench.tables("demo")).empty
    for method in ("bn", "coral"):
        dgbench.run(tiny(method))
    frame = dgbench.dataframe(dgbench.tables("demo", baseline="bn"), worst=True)
    written = pd.read_csv(io.StringIO(cli("table", "demo", "--baseline", "bn", "--worst", "--format", "csv").out))
    assert list(frame) == list(written)
    same = ["method", "target", "mean", "stderr", "n", "difference", "p", "worst_mean"]
    pd.testing.assert_frame_equal(frame[same], written[same])
    assert len(dgbench.dataframe(dgbench.tables("demo")[0])) == len(frame)
