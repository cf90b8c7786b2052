"""Runs DomainBed's own code, and writes the values that our tests expect of it to from_domainbed.json and five_steps/.

    git clone https://github.com/facebookresearch/DomainBed && git -C DomainBed checkout b93c22a
    python tests/from_domainbed.py DomainBed              # everything
    python tests/from_domainbed.py DomainBed alignment    # only five_steps/alignment.json

DomainBed imports timm, which the extra `backbones` has. It reads no data and downloads nothing.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import five_steps

sys.path.append(str(Path(__file__).parent / "results"))

import test_domainbed as sweeps

WEIGHTS = {
    "cad weight": ("CAD", "lmbda"),
    "cdann weight": ("CDANN", "lambda"),
    "condcad weight": ("CondCAD", "lmbda"),
    "fishr weight": ("Fishr", "lambda"),
    "ib-erm weight": ("IB_ERM", "ib_lambda"),
    "ib-irm ib_weight": ("IB_IRM", "ib_lambda"),
    "ib-irm weight": ("IB_IRM", "irm_lambda"),
    "iga weight": ("IGA", "penalty"),
    "irm weight": ("IRM", "irm_lambda"),
    "mmd weight": ("MMD", "mmd_gamma"),
    "rdm weight": ("RDM", "rdm_lambda"),
    "sd weight": ("SD", "sd_reg"),
    "transfer weight": ("Transfer", "t_lambda"),
    "urm weight": ("URM", "urm_adv_lambda"),
    "vrex weight": ("VREx", "vrex_lambda"),
}
"""From our method and option to DomainBed's. Its TRM has no such value, and adds the transfer risk as it is."""


def means(sweep):
    """For each rule, each target's mean over the seeds, in percent."""
    from domainbed import model_selection
    from domainbed.lib import reporting

    rules = {
        "source": model_selection.IIDAccuracySelectionMethod,
        "leave-one-out": model_selection.LeaveOneOutSelectionMethod,
        "oracle": model_selection.OracleSelectionMethod,
    }
    groups = list(reporting.get_grouped_records(reporting.load_records(sweep)))
    targets = sorted({group["test_env"] for group in groups})
    return {
        name: [
            round(fmean(100 * rule.sweep_acc(group["records"]) for group in groups if group["test_env"] == target), 6)
            for target in targets
        ]
        for name, rule in rules.items()
    }


def facts(checkout):
    from domainbed.hparams_registry import default_hparams

    with tempfile.TemporaryDirectory() as folder:
        sweeps.write_sweep_with_ties(Path(folder))
        tied = means(folder)
    return {
        "learning rates": {name: default_hparams("ERM", name)["lr"] for name in ("VLCS", "ColoredMNIST")},
        "default weights": {ours: default_hparams(name, "PACS")[key] for ours, (name, key) in WEIGHTS.items()},
        "means of the sample": means(checkout / "domainbed" / "misc" / "test_sweep_data"),
        "means of the sweep with ties": tied,
    }


def write(path, values):
    """JSON with each list of numbers on one line."""
    text = re.sub(r"\[[^][{}]*\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(values, indent=1))
    path.write_text(text + "\n", encoding="utf-8")
    print(f"Wrote {path}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("groups", nargs="*", help=f"write only these, of {', '.join(five_steps.GROUPS)}")
    arguments = parser.parse_args()
    checkout = arguments.checkout
    if not (checkout / "domainbed" / "algorithms.py").is_file():
        parser.error(f"{checkout} has no domainbed/algorithms.py. Give the top folder of DomainBed's repository.")
    if unknown := set(arguments.groups) - set(five_steps.GROUPS):
        parser.error(f"There is no group {', '.join(sorted(unknown))}. Choose from {', '.join(five_steps.GROUPS)}.")
    sys.path.insert(0, str(checkout))
    for group in arguments.groups or five_steps.GROUPS:
        values = {name: case.theirs() for name, case in five_steps.cases(group).items()}
        write(five_steps.FOLDER / f"{group}.json", values)
    if not arguments.groups:
        write(Path(__file__).with_suffix(".json"), facts(checkout))


if __name__ == "__main__":
    main()
