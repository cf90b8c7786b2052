"""A method's steps without the engine: PyTorch's optimisers at a constant rate, on batches that the test supplies."""

from functools import partial

import torch

from dgbench import Method


class PlainTrainer:
    def __init__(self, method, make=None):
        make = make or partial(torch.optim.SGD, lr=0.1)
        self.method, self.step, self.steps = method, 0, method.length()
        self.parameters = {
            name: list(o.parameters.parameters() if isinstance(o.parameters, torch.nn.Module) else o.parameters)
            for name, o in method.optimizers().items()
        }
        self.optimizers = {name: make(parameters) for name, parameters in self.parameters.items()}
        for name, optimized in method.optimizers().items():
            self.optimizers[name].param_groups[0]["lr"] *= optimized.factor
        for module in method.modules():
            if isinstance(module, Method):
                module.trainer = self

    def advance(self, batch):
        loss = self.method.step(batch)
        with torch.no_grad():
            self.method.after_step()
            if self.step + 1 == self.steps:
                self.method.finish()
        self.step += 1
        return loss.item()

    @property
    def progress(self):
        return self.step / self.steps

    def update(self, loss, optimizer="main", *, retain_graph=False):
        self.backward(loss, optimizer, retain_graph=retain_graph)
        self.apply(optimizer)

    def backward(self, loss, optimizer="main", *, retain_graph=False):
        loss.backward(inputs=[p for p in self.parameters[optimizer] if p.requires_grad], retain_graph=retain_graph)

    def apply(self, optimizer="main"):
        self.optimizers[optimizer].step()
        self.optimizers[optimizer].zero_grad()

    def reset(self, optimizer="main"):
        self.optimizers[optimizer].state.clear()
