"""What the runs of a table share, in words."""

from collections.abc import Mapping
from dataclasses import replace

from dgbench.dataset import Domain
from dgbench.metrics import METRICS
from dgbench.options import show, show_all
from dgbench.plumbing.files import digest
from dgbench.plumbing.words import count
from dgbench.spec import RunSpec
from dgbench.tabulation import titles
from dgbench.tabulation.select.commands import show_setting
from dgbench.tabulation.select.grouping import Entry, Group, Keys, free, frozen, inheritance
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import Heading, by


def of(group: Group, entry: Entry, selector: Selector, adapted_by: str | None) -> Heading:
    """In the words of the entry's run. `adapted_by` is what adapted at test time."""
    spec, facts = group.relocated(entry.spec), entry.run.dataset
    labels, listed = spec.labels, {domain.name: domain for domain in facts.domains}
    adapted = " and ".join(filter(None, [_inherited(spec), adaptation(spec.unlabelled is not None, adapted_by)]))
    sizes = ", ".join(f"{count(size, 'image')} of {name}" for name, size in group.images.items())
    domains = [listed.get(name, Domain(name)) for name in group.domains]
    title, titled = titles.of_dataset(spec.dataset, domains, (each.run for each in group.entries))
    overrides = _overrides(spec, group.keys)
    heading = Heading(
        dataset=labels.dataset,
        domains=titled,
        protocol=labels.protocol,
        conditions=conditions(spec, group.fingerprints, adapted, group.keys)
        + (f"; scored on {sizes}" if sizes else ""),
        selection=_selection(selector.select, spec),
        recipe=(labels.protocol, labels.protocol_version, frozen(dict(overrides))),
        sources=group.sources,
        matrix=group.matrix and (group.matrix, adapted_by),
        adaptation=adapted,
        synthetic=facts.synthetic,
        backbone=None if "backbone" in group.keys else spec.protocol.backbone,
        label_noise=spec.protocol.label_noise,
        title=title,
        changes=overrides | {key: show(value) for key, value in spec.data_options.items()},
        across=group.keys,
        validation=", ".join(each.title or each.name for each in titled if each.name in spec.validation_names),
        outdated=bool(group.notes),
    )
    if not (host := group.host):
        return heading
    trained_on = f"{title or labels.dataset}{' (synthetic data)' if facts.synthetic else ''}"
    return replace(
        heading,
        dataset=host.name,
        title=host.title,
        synthetic=host.synthetic,
        trained_on=trained_on,
        conditions=f"{heading.conditions}; trained on {trained_on}",
    )


def adaptation(in_training: bool, at_test_time: str | None = None) -> str:
    uses = ["adaptation during training"] if in_training else []
    uses += [f"test-time adaptation by {at_test_time}"] if at_test_time else []
    return f"{' and '.join(uses)}, which reads the target's images without labels" if uses else ""


def _inherited(spec: RunSpec) -> str:
    had = inheritance(spec)
    read = [
        f"{count(images, 'image')} of {name} ({_labels_read([site.labels_read for site in readings])})"
        for (name, images), readings in by(had.sites, lambda site: (site.name, site.images)).items()
    ]
    read += [f"{name} without labels" for name in had.unlabelled]
    return f"weights that were fitted to {' and '.join(read)}" if read else ""


def _labels_read(counts: list[int]) -> str:
    if len(counts) == 1:
        return f"{counts[0] or 'none'} with labels"
    return f"read {len(counts)} times, with {' and '.join(map(str, counts))} labels"


def conditions(spec: RunSpec, fingerprints: Mapping[str, str], adapted: str, keys: Keys = ()) -> str:
    """All that sets a run's conditions apart from others of the same protocol, its sources and `keys` aside."""
    protocol, labels = spec.protocol, spec.labels
    weights = f"weights {protocol.weights}" if spec.weights else "no pretraining"
    if spec.weights and labels.weights_path:
        weights += f" ({spec.weights[:8]})"
    overrides, varied, had = _overrides(spec, keys), free(keys), inheritance(spec)
    steps = "steps" if "steps" in varied else f"{protocol.steps} steps"
    length = steps if "batch_size" in varied else f"{steps} of {protocol.batch_size} images per source"
    network = {"backbone": protocol.backbone, "weights": weights, "image_size": protocol.pixels}
    parts = [
        f"version {labels.protocol_version}",
        f"protocol file {digest(repr(protocol))[:6]}" if labels.protocol_path else "",
        f"across {', '.join(keys)}" if keys else "",
        ", ".join([*(words for key, words in network.items() if key not in varied), length]),
        f"label noise {show(protocol.label_noise)}" if protocol.label_noise and "label_noise" not in varied else "",
        "scored in bf16" if protocol.scoring == "bf16" and "scoring" not in varied else "",
        f"changed from the protocol: {show_all(overrides)}" if overrides else "",
        f"data options: {show_all(spec.data_options)}" if spec.data_options else "",
        f"data set version {spec.data_edition}" if spec.data_edition else "",
        f"from weights that were also trained on {', '.join(had.sources)}" if had.sources else "",
        "combines runs that were trained under different conditions" if had.mixed else "",
        adapted,
        f"data {digest(fingerprints)[:6]}",
    ]
    return "; ".join(filter(None, parts))


def _overrides(spec: RunSpec, keys: Keys) -> dict[str, str]:
    return {key: show_setting(key, v) for key, v in spec.labels.overrides.items() if key not in free(keys)}


def _selection(select: str, spec: RunSpec) -> str:
    metric = METRICS[spec.selecting_metric].title
    if select == "oracle":
        return (
            f"Oracle selection looked at the target. It takes the trial with the best {metric} on the target's "
            "validation split, and scores its last checkpoint on the rest of the target."
        )
    if select == "leave-one-out":
        return (
            "Leave-one-out selection scores each source with a run that trained without it, and takes the last "
            f"checkpoint of the trial with the best mean {metric}."
        )
    judged = f"{metric} on {', '.join(spec.validation_names)}" if spec.validation else f"source validation {metric}"
    if spec.protocol.select == "last":
        return f"The last checkpoint is scored, and trials are selected by {judged}."
    return f"The checkpoint is selected by {judged}."
