"""Write the results of this version's fixture, given `tests/fixtures/<version>/plugins/`. Run it once for a release."""

import io
import json
import runpy
import shlex
import signal
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

from PIL import Image

import dgbench
from dgbench.cli import main

FIXTURE = Path(__file__).parents[1] / "fixtures" / dgbench.__version__
# On pixels as fixed features, the weights take a few kilobytes.
SMALL = "--backbone small --image-size 8 --steps 12 --batch-size 8 --set protocol.fixed_features=true"
PLUGINS = f"train mean-match --dataset stripes --target dusk --set weight=0.5 --set data.count=30 {SMALL}"
COMMANDS = {
    "finished": [f"train bn --dataset demo --target ink {SMALL}", PLUGINS],
    "interrupted": [f"{PLUGINS} --seed 1"],
}
DERIVED = [
    f"train bn --dataset demo --target ink {SMALL} --seed 1 --init RUN",
    "average RUN LAST --ensemble",
    "calibrate LAST",
]
"""RUN is the first finished run, and LAST the one that the line before made."""


def interrupt(method):
    if method.trainer.step == 5:
        signal.raise_signal(signal.SIGINT)


def run(command, data):
    """Returns the id of the run that it made, unless it was interrupted."""
    precision = ["--precision", "fp32"] if command.startswith("train") else []
    with suppress(SystemExit), redirect_stdout(printed := io.StringIO()):
        main([*shlex.split(command), *precision, "--data", data, "--results", str(FIXTURE / "results"), "--json"])
    return printed.getvalue() and json.loads(printed.getvalue())["run"]


def adapt(parent, data):
    """No command is kept for it, since its images are not."""
    site = Path(data, "site").resolve()
    for number, label in enumerate(("bars", "cross") * 2):
        (site / label).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 60 * number).save(site / label / f"{number}.png")
    record = FIXTURE / "results/runs" / run(f"adapt {parent} {site} --method finetune[steps=2]", data) / "run.json"
    record.write_text(record.read_text().replace(str(site), "site"))


if __name__ == "__main__":
    if (FIXTURE / "results").exists():
        sys.exit(f"{FIXTURE} has its results, and they must never change.")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.dont_write_bytecode = True
    for plugin in (FIXTURE / "plugins").glob("*.py"):
        runpy.run_path(str(plugin))  # with --plugin, the runs would record this machine's paths
    with tempfile.TemporaryDirectory() as data:
        first, *_ = (run(command, data) for command in COMMANDS["finished"])
        last = first
        for command in DERIVED:
            COMMANDS["finished"].append(command.replace("RUN", first).replace("LAST", last))
            last = run(COMMANDS["finished"][-1], data)
        run(f"eval {last}", data)
        adapt(first, data)
        with patch.object(dgbench.Method, "after_step", interrupt):
            for command in COMMANDS["interrupted"]:
                run(command, data)
    for record in (FIXTURE / "results").glob("runs/*/*.json"):  # a record says where its plugins were
        record.write_text(record.read_text().replace(str(FIXTURE.resolve()), "/fixture"))
    for lock in FIXTURE.rglob(".lock"):
        lock.unlink()
    (FIXTURE / "commands.json").write_text(json.dumps(COMMANDS, indent=1) + "\n")
