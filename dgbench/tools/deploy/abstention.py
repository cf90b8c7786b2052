"""The confidence below which `predict` gives no class: as the user sets it, or chosen on source validation."""

import logging
import math
from decimal import ROUND_FLOOR, Decimal
from itertools import count as counting

import numpy as np

from dgbench.engine.device import Runtime
from dgbench.engine.evaluate import evaluate
from dgbench.errors import UserError
from dgbench.metrics import answers
from dgbench.plumbing.words import count
from dgbench.results.predictions import Predictions
from dgbench.results.records import Evaluation, RunRecord
from dgbench.results.store import RunFolder
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)

DECIMALS = 6
"""Of a printed probability."""
_FEWEST_IMAGES = 100
"""With these, a coverage of 0.9 has a standard error of three points."""


def check_request(abstain_below: float | None, coverage: float | None, dataset: str | None) -> None:
    if abstain_below is not None and coverage is not None:
        raise UserError("--coverage chooses the threshold that --abstain-below sets. Leave out one of them.")
    if abstain_below is not None and not 0 <= abstain_below <= 1:
        raise UserError(f"--abstain-below is a probability from 0 to 1, not {abstain_below:g}. For 80%, write 0.8.")
    if coverage is not None and not 0 < coverage <= 1:
        raise UserError(f"--coverage is a share above 0 and at most 1, not {coverage:g}. For 90%, write 0.9.")
    if dataset is not None and coverage is None:
        raise UserError(
            "--dataset says where the run's sources are now, which only --coverage needs. "
            "Leave it out, and give the images to label after the run."
        )


def threshold_for(confidences: np.ndarray, coverage: float) -> float:
    """A threshold that keeps the fewest most confident images that are at least this share, and those tied with them.

    It is cut to as few decimals as keep no others, so that `--abstain-below` with the printed number does the same.
    """
    wanted = math.ceil(Decimal(str(coverage)) * len(confidences))  # in floats, 0.07 × 100 is above 7
    last = float(np.sort(confidences)[-wanted])
    refused = confidences[confidences < last].max(initial=-1)
    cut = (float(Decimal(last).quantize(Decimal(10) ** -places, ROUND_FLOOR)) for places in counting(DECIMALS))
    return next(threshold for threshold in cut if threshold > refused)


def choose_threshold(
    folder: RunFolder, record: RunRecord, coverage: float, dataset: str | None, workspace: Workspace, runtime: Runtime
) -> float:
    """On all the run's validation images together. It says what the threshold does to them."""
    evaluations = _validations(folder, record, dataset, workspace, runtime)
    stored = [Predictions.load(folder.read_file(evaluation.predictions)) for evaluation in evaluations]
    confidences, right = map(np.concatenate, zip(*(answers(each.logits, each.labels) for each in stored), strict=True))
    threshold = threshold_for(np.nan_to_num(confidences), coverage)
    kept, images = confidences >= threshold, count(len(right), "image")
    spec = record.spec
    judged = ", ".join(spec.validation_names) or "source validation"
    log.info(
        "Abstaining below a confidence of %s. On %s that keeps %s of %s (%s), of which %s are right, "
        "against %s of all. Coverage and accuracy at a new site will differ.",
        *(threshold, judged, f"{kept.sum():,}", images),
        *(f"{share.mean():.1%}" for share in (kept, right[kept], right)),
    )
    if len(right) < _FEWEST_IMAGES:
        log.warning("The run validates on only %s, so this threshold is rough.", images)
    if any(each.unlabelled or (each.site and each.made and each.made.kind != "calibrate") for each in spec.lineage):
        log.warning("The run was adapted to a new site, which its validation images say little about.")
    for note in spec.validation_notes:
        log.warning("Run %s: %s", record.id, note)
    return threshold


def _validations(
    folder: RunFolder, record: RunRecord, dataset: str | None, workspace: Workspace, runtime: Runtime
) -> list[Evaluation]:
    """The selected weights' evaluation on each domain that validates. Those that are stored need no data."""
    assert record.selected
    domains = record.spec.validation or record.spec.sources
    found = {
        each.domain: each
        for each in folder.evaluations()
        if (each.weights_sha256, each.split) == (record.selected.weights_sha256, "val")
        if not (each.branch or each.adaptation)
    }
    if missing := [domain.name for domain in domains if domain not in found]:
        try:
            outcomes = evaluate(
                folder.path, missing, split="val", dataset=dataset, workspace=workspace, runtime=runtime
            )
        except UserError as error:
            raise UserError(f"--coverage has to score the run's validation images once. {error}") from None
        found |= {each.evaluation.domain: each.evaluation for each in outcomes if each.evaluation}
    if strange := [domain.name for domain in domains if domain not in found]:
        raise UserError(
            f"These are not the images of {strange[0]} that run {record.id} knew. Pass --dataset with them."
        )
    return [found[domain] for domain in domains]
