"""The checks on a plugin's metric."""

import math

import numpy as np

from dgbench.tools.check.checklist import Checklist, Unsound, attempt
from dgbench.workspace import Workspace


def check_metric(name: str, workspace: Workspace) -> Checklist:
    labels, file = np.arange(60) % 6, workspace.registry.get("metrics", name).file
    noise = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
    sure = 8 * np.eye(6, dtype=np.float32)

    def direction() -> str:
        metric = workspace.registry.metric(name)
        good, bad = (float(metric.compute(noise + sure[answers], labels)) for answers in (labels, (labels + 1) % 6))
        found = f"{good:.4g} when every answer is right, and {bad:.4g} when none is"
        if not (math.isfinite(good) and math.isfinite(bad)):
            raise Unsound(f"It gives {found}. Return a finite number.")
        if metric.merit(good) < metric.merit(bad):
            raise Unsound(f"It gives {found}. Set lower_is_better = {not metric.lower_is_better}.")
        return found

    return Checklist(name, (attempt("prefers right answers", direction, file),))
