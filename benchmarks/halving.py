"""What `sweep --halving` saves, and how much validation accuracy its winners lose.

    python benchmarks/halving.py new-results pacs --methods bn --protocol quick --trials 20

It runs that sweep with --halving, and then without, which finishes the stopped trials. The words after the results
folder are passed on to `dgbench sweep`.
"""

import argparse
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from dgbench.results.store import Store
from dgbench.tabulation.table import by


def swept(results: Path, *words: str) -> list:
    """The runs in the folder after a sweep."""
    command = [sys.executable, "-m", "dgbench", "sweep", *words, "--results", str(results)]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return Store(results).runs()


def steps(runs: list) -> int:
    return sum(len(run.folder.history(run.record).losses) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="A new folder for the runs.")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if Store(arguments.results).ids():
        parser.error(f"{arguments.results} has runs, which would hide what halving saves. Name a new folder.")

    halved = swept(arguments.results, *arguments.words, "--halving")
    halved_steps, survivors = steps(halved), {run.id for run in halved if run.record.selected}
    full = swept(arguments.results, *arguments.words)

    rows = []
    finished = (run.record for run in full if run.record.selected)
    for trials in by(finished, lambda record: replace(record.spec, trial=0, searched={}).id).values():
        accuracy = {record.id: record.selected.validation.mean() for record in trials}
        ranked = sorted(trials, key=lambda record: (-accuracy[record.id], record.spec.trial))
        place, winner = next((n, record) for n, record in enumerate(ranked, 1) if record.id in survivors)
        spec, best, found = winner.spec, accuracy[ranked[0].id], accuracy[winner.id]
        rows.append([spec.name, ", ".join(spec.source_names), spec.seed, best, found, best - found, place])
    header = ["method", "sources", "seed", "best of all", "halving's winner", "points lost", "its rank"]
    print(tabulate(sorted(rows), header, "github", floatfmt=".2f"))
    print(f"Halving took {halved_steps:,} of {steps(full):,} steps, which is {halved_steps / steps(full):.1%}.")


if __name__ == "__main__":
    main()
