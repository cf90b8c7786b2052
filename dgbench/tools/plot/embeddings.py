"""The figure of features, from the runs' weights and the data."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from dgbench.engine.device import Runtime
from dgbench.engine.embed import embed_weights
from dgbench.errors import UserError
from dgbench.figures import features
from dgbench.figures.evidence import Shown
from dgbench.plumbing.words import count
from dgbench.tabulation import naming
from dgbench.tools.plot.choice import Choice

_IMAGES_PER_DOMAIN = 250
_MOST_METHODS = 4


def of_features(choice: Choice, dataset: str, runtime: Runtime | None) -> tuple[Figure, str]:
    target, runs = _runs(choice)
    spec = next(iter(runs.values())).record.spec
    classes, found = spec.classes[: features.MOST_CLASSES], {}
    moved = None if spec.dataset or dataset == spec.labels.dataset else dataset
    for name, shown in runs.items():
        assert shown.model
        where = shown.stored.folder, shown.record, shown.model, moved, choice.workspace, runtime or Runtime()
        found[name] = embed_weights(*where, _IMAGES_PER_DOMAIN, classes)
    first = next(iter(found.values()))
    kept = np.isin(first.domains, [*spec.source_names, target])
    labels, domains = first.classes[first.labels[kept]], first.domains[kept]
    figure = features.draw(
        {name: _mapped(name, own.features[kept]) for name, own in found.items()},
        {name: labels == name for name in classes},
        {choice.title(name): domains == name for name in spec.source_names},
        (choice.title(target), domains == target),
        choice.width,
    )
    some = f" of the first {len(classes)} classes" if len(classes) < len(spec.classes) else ""
    return figure, (
        f"t-SNE of the features of {count(len(labels), 'image')}{some}, by class (above) and by domain (below), with "
        f"{choice.title(target)} as the target and seed {spec.seed}. The sources' images include training images."
    )


def _runs(choice: Choice) -> tuple[str, dict[str, Shown]]:
    """The target, and each method's run for the lowest seed that all have. No score has a say in that."""
    choice.require_ours("weights")
    if len(choice.rows) > _MOST_METHODS:
        example = ",".join(naming.name_of(row, choice.table) for row in [*choice.rows.values()][:2])
        raise UserError(f"At most {_MOST_METHODS} methods fit side by side. Pick two, as in --methods {example}.")
    target, *others = choice.targets
    if others:
        raise UserError(f"Each target has its own runs. Pick one of {', '.join(choice.targets)} with --target.")
    seeds = {
        name: {shown.seed: shown for shown in choice.evidence.shown(row.cells[target]) if shown.evaluation}
        for name, row in choice.rows.items()
    }
    if not (shared := set.intersection(*map(set, seeds.values()))):
        raise UserError(f"{', '.join(seeds)} have no seed in common on {target}. Train one, or change --methods.")
    runs = {name: own[min(shared)] for name, own in seeds.items()}
    if any(shown.evaluation and shown.evaluation.adaptation for shown in runs.values()):
        raise UserError("The weights that --adapt made are not kept, so they have no features. Pick another --table.")
    return target, runs


def _mapped(name: str, values: np.ndarray) -> np.ndarray:
    if len(values) < 4 or values.shape[1] < 2 or not np.isfinite(values).all() or not np.ptp(values, axis=0).any():
        raise UserError(f"The features of {name} are too few, all alike or not finite. `dgbench embed` saves them.")
    return TSNE(perplexity=min(30, (len(values) - 1) / 3), init="pca", random_state=0).fit_transform(values)
