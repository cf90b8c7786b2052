"""The protocol's optimiser and schedule, applied to a method's parameters."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dgbench.method import Method, Optimized
from dgbench.nn import Backbone
from dgbench.plumbing.tensors import Tensors
from dgbench.protocols.schema import Protocol, Schedule


def schedule_factor(schedule: Schedule, step: float, steps: float) -> float:
    """What multiplies the rate at `step` (from 0) of `steps`. The decay starts where the warm-up ends."""
    warmup = round(schedule.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    progress = (step - warmup) / max(steps - warmup, 1)
    match schedule.name:
        case "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        case "inverse":
            return (1 + schedule.gamma * progress) ** -0.75
        case "exponential":
            return math.exp(-schedule.gamma * progress)
        case "step":
            return 0.1 if step >= round(schedule.drop_at * steps) else 1.0
    return 1.0


def _listed(parameters: nn.Module | Iterable[Tensor] | Tensor) -> list[Tensor]:
    if isinstance(parameters, nn.Module):
        return list(parameters.parameters())
    return [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))


def _treatments(method: Method, pretrained_factor: float) -> dict[Tensor, tuple[float, bool]]:
    """Each parameter's multiple of the rate, and whether it decays."""
    treatments: dict[Tensor, tuple[float, bool]] = dict.fromkeys(method.parameters(), (1.0, True))
    for module in method.modules():
        if isinstance(module, Backbone) and module.pretrained:
            treatments |= dict.fromkeys(module.parameters(), (pretrained_factor, True))
    for rate in method.rates():
        factor = rate.factor * (pretrained_factor if rate.pretrained else 1.0)
        treatments |= dict.fromkeys(_listed(rate.parameters), (factor, rate.decay))
    return treatments


class ScheduledOptimizer:
    """One of a method's optimisers, with its schedule."""

    def __init__(self, optimized: Optimized, treatments: dict[Tensor, tuple[float, bool]], protocol: Protocol) -> None:
        self.parameters = [parameter for parameter in _listed(optimized.parameters) if parameter.requires_grad]
        self._span, self._schedule = optimized.span, protocol.schedule
        alike: dict[tuple[float, bool], list[Tensor]] = defaultdict(list)
        for parameter in self.parameters:
            alike[treatments[parameter]].append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": parameters} | ({} if decay else {"weight_decay": 0.0})
            for (_, decay), parameters in alike.items()
        ]
        self._torch = optimized.make(groups) if optimized.make else self._from_protocol(groups, protocol)
        self._rates = [
            group["lr"] * factor * optimized.factor
            for group, (factor, _) in zip(self._torch.param_groups, alike, strict=True)
        ]
        self._rate_of = {p: rate for rate, group in zip(self._rates, groups, strict=True) for p in group["params"]}

    @staticmethod
    def _from_protocol(groups: list[dict[str, Any]], protocol: Protocol) -> torch.optim.Optimizer:
        settings = protocol.optimizer
        # PyTorch's fused SGD needs every parameter to get its first gradient in the same step; foreach does not.
        if settings.name == "sgd":
            return torch.optim.SGD(groups, settings.lr, settings.momentum, weight_decay=settings.weight_decay)
        adam = torch.optim.Adam if settings.name == "adam" else torch.optim.AdamW
        fused = all(parameter.is_cuda for group in groups for parameter in group["params"])
        return adam(groups, settings.lr, (settings.momentum, 0.999), weight_decay=settings.weight_decay, fused=fused)

    def _factor(self, step: int, steps: int) -> float:
        start, end = (round(fraction * steps) for fraction in self._span)
        return schedule_factor(self._schedule, min(max(step - start, 0), end - start), end - start)

    def rate(self, parameter: Tensor, step: int, steps: int) -> float:
        return self._rate_of[parameter] * self._factor(step, steps)

    def apply(self, step: int, steps: int) -> None:
        factor = self._factor(step, steps)
        for group, rate in zip(self._torch.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        self._torch.step()
        self._torch.zero_grad()

    def reset(self) -> None:
        self._torch.state.clear()

    def state(self) -> Tensors:
        state = self._torch.state_dict()["state"]
        return {
            f"{i}/{name}": value for i, values in state.items() for name, value in values.items() if value is not None
        }

    def restore(self, tensors: Tensors) -> None:
        parameters = [parameter for group in self._torch.param_groups for parameter in group["params"]]
        state: dict[int, Tensors] = defaultdict(dict)
        for key, value in tensors.items():
            number, name = key.split("/")
            parameter = parameters[int(number)]
            # State must be laid out in memory as its parameter is, as it was before it was saved.
            alike = value.shape == parameter.shape and name != "step"
            state[int(number)][name] = torch.empty_like(parameter).copy_(value) if alike else value.clone()
        self._torch.load_state_dict(self._torch.state_dict() | {"state": state})


def create_optimizers(method: Method, protocol: Protocol) -> dict[str, ScheduledOptimizer]:
    treatments = _treatments(method, protocol.optimizer.pretrained_factor)
    made = {name: replace(o, parameters=_listed(o.parameters)) for name, o in method.optimizers().items()}
    return {
        name: ScheduledOptimizer(optimized, treatments, protocol)
        for name, optimized in made.items()
        if any(parameter.requires_grad for parameter in _listed(optimized.parameters))
    }
