"""The values that both a flag and a library function take. They stand apart so that `--help` imports nothing heavy."""

from typing import Literal

Format = Literal["markdown", "latex", "csv", "json", "text"]
Keep = Literal["none", "selected", "all"]
Select = Literal["source", "leave-one-out", "oracle"]
PlotKind = Literal["gains", "curves", "classes", "sensitivity", "features"]
COLUMN_WIDTH = 3.25
"""In inches: the column of ICML's template, and a hair under CVPR's."""
