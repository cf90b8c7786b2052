"""The two derived models whose form differs from their parents'."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from dgbench.errors import Unsupported
from dgbench.method import Method
from dgbench.wrapper import Wrapper


class Calibrated(Wrapper):
    """Divides the logits by a temperature (Guo et al., On Calibration of Modern Neural Networks, ICML 2017)."""

    name = "calibrate"
    temperature: Tensor

    def __init__(self, inner: Method) -> None:
        super().__init__(inner.task, self.Options(), inner)
        self.register_buffer("temperature", torch.ones(()))

    def predict(self, images: Tensor) -> Tensor:
        return self.inner.predict(images).float() / self.temperature

    def validate(self, images: Tensor, source: int) -> Tensor:
        return self.inner.validate(images, source).float() / self.temperature

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        return self.inner.predict_branch(images, branch).float() / self.temperature


class Ensemble(Wrapper):
    """Predicts with the mean of its members' logits, as Ensemble of Averages does (Arpit et al., NeurIPS 2022)."""

    name = "ensemble"

    def __init__(self, members: Sequence[Method], sources: tuple[str, ...]) -> None:
        super().__init__(replace(members[0].task, sources=sources), self.Options(), members[0])
        self.others = nn.ModuleList(members[1:])
        self._members = tuple(members)
        self.observations = {}  # those of one member would pass for the ensemble's

    def predict(self, images: Tensor) -> Tensor:
        return torch.stack([member.predict(images) for member in self._members]).mean(0)

    def validate(self, images: Tensor, source: int) -> Tensor:
        name = self.task.sources[source]
        logits = [
            member.validate(images, own.index(name)) if name in (own := member.task.sources) else member.predict(images)
            for member in self._members
        ]
        return torch.stack(logits).mean(0)

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        raise Unsupported("is an ensemble, which has no branch for each source. Leave out --branch.")

    def diagnostics(self) -> dict[str, object]:
        return {}
