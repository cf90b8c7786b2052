"""Running an adaptation plugin on a model. It reads a site's images, so its scores are no generalisation results."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgbench import brackets, options
from dgbench.adaptation import Adaptation
from dgbench.data.feed.batches import Feed, Pool
from dgbench.data.feed.randomness import derive_seed
from dgbench.data.feed.samples import Samples
from dgbench.engine.device import Device, cuda_settings
from dgbench.engine.predict import Shuffle, predict_batches, predict_rows, reported
from dgbench.errors import UserError
from dgbench.method import Batch, Method
from dgbench.plugins import Plugin, Registry
from dgbench.plumbing.progress import Update
from dgbench.protocols.schema import Protocol
from dgbench.wrapper import innermost

Forward = Callable[[Tensor], Tensor]

_BATCH_SIZE = 64
_SHOTS = 10


@dataclass(frozen=True)
class Chosen:
    """An adaptation with its options."""

    plugin: Plugin
    options: Any

    @classmethod
    def named(cls, text: str, registry: Registry, settings: Mapping[str, Any] | None = None) -> "Chosen":
        """From NAME or NAME[KEY=VALUE], or from a `label`."""
        if not (name := brackets.parse(text)):
            raise UserError(f"Cannot read the adaptation '{text}'. Write NAME or NAME[KEY=VALUE,KEY=VALUE], in quotes.")
        plugin = registry.get("adaptations", name.method)
        if name.version not in (None, plugin.version):
            raise UserError(f"{plugin.name} is now version {plugin.version}. Leave out @{name.version} to use that.")
        values = {**(settings or {}), **name.options}
        return cls(plugin, options.apply(plugin.cls.Options(), values, f"{plugin.name} option"))

    @classmethod
    def for_scoring(cls, text: str, registry: Registry) -> "Chosen":
        chosen = cls.named(text, registry)
        if chosen.plugin.cls.needs_labels:
            name = chosen.plugin.name
            raise UserError(
                f"{name} trains on labels, so it cannot adapt to the images that it is scored on. "
                f"Use `dgbench adapt RUN IMAGES --method {name}`, which holds some out for scoring."
            )
        return chosen

    @property
    def label(self) -> str:
        """What its scores are stored under. Scores with one label share a table, so it tells versions apart."""
        first = self.plugin.built_in and self.plugin.version == "1"
        name = brackets.row_name(self.plugin.name, options.changes(self.options))
        return name if first else f"{name}@{self.plugin.version}"

    @property
    def batch_size(self) -> int:
        return getattr(self.options, "batch_size", _BATCH_SIZE)

    @property
    def shots(self) -> int:
        return getattr(self.options, "shots", _SHOTS)

    @torch.no_grad()
    def on(self, method: Method, forward: Forward) -> Adaptation:
        """It alters `method`, which must therefore be loaded anew for any other use."""
        return self.plugin.cls(method, self.options, forward)


class SiteImages:
    """Some rows of a domain, as the `Site` of an adaptation. `labelled` are those that it may train on."""

    def __init__(
        self,
        method: Method,
        samples: Samples,
        rows: np.ndarray,
        batch_size: int,
        update: Update | None = None,
        labelled: tuple[Pool, Protocol] | None = None,
    ) -> None:
        self._samples, self._rows, self._update, self._feed = samples, rows, update, None
        self.shuffle = Shuffle(method, len(rows), batch_size)
        if labelled:
            protocol, normalise = replace(labelled[1], batch_size=batch_size), innermost(method).backbone.normalise
            self._feed = Feed([labelled[0]], None, protocol, method.task.seed, normalise)

    def __len__(self) -> int:
        return len(self._rows)

    def batches(self) -> Iterator[Tensor]:
        return reported(self.shuffle.batches(self._samples, self._rows), self._update)

    def draw(self, step: int) -> Batch:
        if not self._feed:
            raise UserError("The adaptation calls site.draw, so its class must set needs_labels = True.")
        if self._update:
            self._update(step + 1, "steps")
        return self._feed.batch(step)


@torch.no_grad()
@cuda_settings()
def adapt_weights(chosen: Chosen, method: Method, forward: Forward, site: SiteImages, device: Device) -> None:
    _started(chosen, method, forward, site, device).adapt()
    method.eval()


def predict_adapted(
    chosen: Chosen,
    method: Method,
    forward: Forward,
    samples: Samples,
    rows: np.ndarray,
    device: Device,
    update: Update | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """As `predict_rows`. It alters `method`, which must therefore be loaded anew for any other use."""
    site = SiteImages(method, samples, rows, chosen.batch_size, update)
    if chosen.plugin.cls.step is Adaptation.step:
        adapt_weights(chosen, method, forward, site, device)
        return predict_rows(method, forward, samples, rows, update)
    method.task = replace(method.task, scoring="fp32")  # it learns as it predicts
    step = _started(chosen, method, forward, site, device).step
    return site.shuffle.undone(*predict_batches(method, step, site.batches(), samples.device))


def _started(chosen: Chosen, method: Method, forward: Forward, site: SiteImages, device: Device) -> Adaptation:
    device.seed(derive_seed(method.task.seed, "adapt"))
    adaptation = chosen.on(method, forward)
    adaptation.site = site
    return adaptation
