"""Each built-in method's first losses, so that a slip in the engine cannot change results unseen.

`PYTHONPATH=tests python tests/methods/test_pinned_losses.py` adds the cases that have no values yet. It changes none:
a method or protocol whose results change raises its version, and so becomes a new case.
"""

import json
import tempfile
from pathlib import Path

import pytest

from dgbench import Runtime, Workspace, Wrapper, protocols, run
from support import history, tiny

PINNED = Path(__file__).with_name("pinned_losses.json")
CONDITIONS = [
    "optimizer.name=adam",
    "schedule.name=inverse",
    "reduction=sum",
    "freeze_bn=true",
    "label_noise=0.5",
    "sampling=class-balanced",
    "holdout=0.2",
]
STEADY = {"ssn": 3}
"""SSN soon pushes nearly equal gates apart, so its later losses differ by 1% between AVX2 and AVX-512."""


def cases():
    """Each case's method and settings, by a name that holds the versions. A wrapper goes around bn."""
    methods = {plugin.name: plugin for plugin in Workspace().registry.all("methods") if plugin.built_in}
    protocol = f"quick@{protocols.load('quick').version}"

    def named(*parts):
        return f"{'+'.join(f'{part}@{methods[part].version}' for part in parts)} {protocol}"

    rows = [("bn", name) if issubclass(plugin.cls, Wrapper) else (name,) for name, plugin in methods.items()]
    found = {named(*row): ("+".join(row), {}) for row in rows}
    for condition in CONDITIONS:
        key, value = condition.split("=")
        found[f"{named('bn')} {condition}"] = "bn", {f"protocol.{key}": value}
    return found


def losses(method, settings, workspace):
    """Every step's loss, and then every validation's. The rate is low, so that rounding errors do not grow."""
    target = "ink" if method.endswith("+tcl") else []  # without one, nothing is scored
    request = tiny(method, {"protocol.optimizer.lr": 0.003} | settings, source="chalk,neon,pastel", target=target)
    (outcome,) = run(request, workspace, Runtime("cpu", precision="fp32"))
    found = history(outcome, workspace)
    return [*found.losses, *(validation.loss for validation in found.validations)]


@pytest.mark.parametrize("case", cases())
def test_the_losses_are_the_pinned_ones(case, workspace):
    pinned = json.loads(PINNED.read_text())
    assert case in pinned, "Run this file to pin the new case."
    steady = STEADY.get(case.partition("@")[0])
    assert losses(*cases()[case], workspace)[:steady] == pytest.approx(pinned[case][:steady], rel=1e-3)


if __name__ == "__main__":
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        for case, arguments in cases().items():
            if case not in pinned:
                pinned[case] = [float(f"{loss:.6g}") for loss in losses(*arguments, Workspace(folder, folder))]
    lines = [f"  {json.dumps(case)}: {json.dumps(values)}" for case, values in sorted(pinned.items())]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
