"""`dgbench adapt`: a run whose weights an adaptation has fitted to a new site."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from dgbench import options
from dgbench.data.feed.batches import Pool
from dgbench.data.own.site import Site, open_site
from dgbench.engine.adapt import Chosen, SiteImages, adapt_weights
from dgbench.engine.derived import site as sites
from dgbench.engine.derived.parents import Finished, made_from
from dgbench.engine.derived.storing import Made, derive
from dgbench.engine.device import Device, Runtime
from dgbench.errors import UserError
from dgbench.plumbing import progress
from dgbench.plumbing.words import count, some
from dgbench.results.outcome import Change, Outcome
from dgbench.results.records import Scores
from dgbench.spec import MethodSpec
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)

_STALE = "Its temperature was fitted before it was adapted, and may no longer fit. Calibrate it again."


def adapt(
    run: PathLike,
    images: PathLike,
    method: str,
    *,
    settings: Mapping[str, Any] | None = None,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
    force: bool = False,
) -> Outcome:
    """Make a new run from `run` by adapting it to the images of a new site, and return its `Outcome`. Example:

        adapted = dgbench.adapt("3f2a", "new-site", "tent")
        dgbench.export(adapted.run, "model.onnx")

    It needs neither the training data nor the pretrained weights. Where images have labels, the outcome's `change`
    has the scores before and after, on images whose labels the adaptation did not read.

    Args:
        run: The run's id, a unique prefix of it, or its folder.
        images: A folder of images, which may lie in a folder for each class, or a sheet whose labels may be empty.
        method: An adaptation, such as "adabn", "tent", "t3a[keep=20]" or "finetune".
        settings: Its options, as in `--set`.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
        runtime: The device, as in `Runtime("cpu")`. The default is a GPU if there is one.
        force: Adapt anew, even if the same run has been made before.
    """
    workspace, device = workspace or Workspace(), (runtime or Runtime()).open()
    chosen = Chosen.named(method, workspace.registry, settings)
    plugin, parent = chosen.plugin, Finished.find(run, workspace)
    site = open_site(images, parent.spec, workspace.cache, workspace.said)
    if len(site.index) < 2:
        raise UserError(f"{site.path} has one image, which is too few to adapt to. Add more.")
    trained, touched = _shots(chosen, site, parent) if plugin.cls.needs_labels else (site.labelled[:0],) * 2
    defaults = options.recorded(plugin.cls.Options())
    operation = MethodSpec(plugin.name, plugin.version, options.changes(chosen.options), defaults)
    paths = [str(plugin.code.entry)] if plugin in workspace.registry.from_paths else []
    spec = made_from([parent], "adapt", operation, workspace, site.spec(trained, touched), site.path, paths)

    def make() -> Made:
        model = sites.loaded(parent, workspace, device)
        samples = sites.samples_of(site, parent, model, device, workspace)
        # The labelled images that measure the gain stay unseen, even without their labels.
        rows = np.setdiff1d(np.arange(len(site.index)), np.setdiff1d(site.labelled, trained) if len(trained) else [])
        labelled = (Pool(samples, trained, site.labels[trained]), spec.conditions) if len(trained) else None
        with progress.task(f"Adapting to {site.index.name}", None if labelled else len(rows)) as update:
            given = SiteImages(model, samples, rows, chosen.batch_size, update, labelled)
            adapt_weights(chosen, model, model.predict, given, device)
        temperature, plugins = parent.record.temperature, [] if plugin.built_in else [plugin]
        return Made(model, [parent], (_STALE,) if temperature else (), temperature=temperature, plugins=plugins)

    stored = derive(spec, workspace, make, force)
    if parent.record.temperature:
        log.warning("Run %s: %s", spec.id, _STALE)
    change = _change(parent, Finished(stored.folder, stored.record), site, workspace, device)
    return Outcome(stored.record, resumed_from=stored.resumed_from, change=change)


def _shots(chosen: Chosen, site: Site, parent: Finished) -> tuple[np.ndarray, np.ndarray]:
    name, classes = chosen.plugin.name, parent.spec.classes
    trained, touched = sites.few_shots(site, chosen.shots, parent.spec.seed)
    present = set(site.labels[trained].tolist())
    if len(present) < 2:
        raise UserError(
            f"{name} needs labelled training images of at least two classes, and {site.path} has them of "
            f"{len(present) or 'none'}. Put a few images into a folder for each class ({some(classes)}), or use adabn."
        )
    if missing := [label for number, label in enumerate(classes) if number not in present]:
        log.warning("%s has no labelled image to train on for %s, so the run may forget it.", site.path, some(missing))
    log.info("%s trains on %s, at most %d of each class.", name, count(len(trained), "labelled image"), chosen.shots)
    return trained, touched


def _change(before: Finished, after: Finished, site: Site, workspace: Workspace, device: Device) -> Change | None:
    """The scores on the labelled images that neither run has trained on. Without any, it looks for a collapse."""
    classes, held = after.spec.classes, sites.untrained(site, after.spec, workspace)
    rows = held if len(held) else sites.watched(site)
    logits = [sites.logits_of(run, site, rows, workspace, device) for run in (before, after)]
    if not len(held):
        if len(site.labelled):
            log.warning("No labelled image is left to measure the gain on. Label at least two new ones of each class.")
        sites.warn_of_collapse(logits[0], logits[1], classes, site.index.name)
        return None
    which = f"the {count(len(held), 'labelled image')} of {site.index.name}"
    which += " that it did not train on" if len(held) < len(site.labelled) else ""
    return Change(which, *(Scores.of(each, site.labels[held], classes) for each in logits))
