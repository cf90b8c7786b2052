"""Multi-task autoencoder: from one code of an object, a decoder for each source redraws it as that source would.

The code must then hold what the sources have in common. `corruption=0.3` is the denoising D-MTAE. Ghifary et al.,
Domain Generalization for Object Recognition with Multi-task Autoencoders (ICCV 2015).

The network, its noise and RMSprop are those of the authors' code (ghif/mtae). That code has no classifier, and does not
pair the images of unaligned sources. Those two parts are recalled, and are not confirmed from the paper.

Departures: the decoders take turns by the step, not by the epoch; an image's partners are drawn anew at each step, from
its class in each other source; the input is centred, and a wide layer gets a lower rate (`dgbench.nn.autoencoder`).
AlexNet's features are torchvision's fc7, where the paper has Caffe's fc6.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from dgbench import Batch, Choice, LogUniform, Unsupported, option, register
from dgbench.nn.autoencoder import Autoencoder
from dgbench.nn.fitted import training_set

BIBTEX = """@inproceedings{ghifary2015domain,
  author = {Ghifary, M. and Kleijn, W. B. and Zhang, M. and Balduzzi, D.},
  title = {Domain Generalization for Object Recognition with Multi-task Autoencoders},
  booktitle = {ICCV}, year = 2015}"""

_NOT_ALIGNED = (
    "with aligned=true needs the same objects in the same order in every source, but their {} differ. "
    "Leave out --set aligned=true to pair images by class."
)


@register("mtae", version=2, loads=[1], title="MTAE", bibtex=BIBTEX, family="fixed features")
class MTAE(Autoencoder):
    @dataclass(frozen=True)
    class Options(Autoencoder.Options):
        corruption: float = option(0.0, min=0, below=1, search=Choice((0.0, 0.1, 0.3)))
        """The share of the input that is zeroed in training."""
        eta: float = option(7.68e-4, min=0, search=LogUniform(1e-5, 1e-2))
        """The weight of the squared weights for 256 inputs. It grows with the inputs, as the summed error does."""
        aligned: bool = False
        """Row i of every source shows the same object, as in rotated MNIST, so pair by row and not by class."""

    from_memory = True
    options: Options
    decoder: nn.ModuleList

    def setup(self) -> None:
        self.task.require_sources(2)
        if self.options.aligned and len(set(self.task.train_images)) > 1:
            raise Unsupported(_NOT_ALIGNED.format("sizes"))
        super().setup()
        hidden, width = self.encoder.weight.shape
        self.decoder = nn.ModuleList(nn.Linear(hidden, width) for _ in self.task.sources)

    @cached_property
    def pool(self) -> tuple[Tensor, Tensor, Tensor]:
        """All training features, their rows sorted by source and class, and the count for each source and class."""
        features, labels, domains = training_set(self.trainer)
        sources, classes = self.task.num_sources, self.task.num_classes
        if self.options.aligned and (labels.view(sources, -1) != labels.view(sources, -1)[0]).any():
            raise Unsupported(_NOT_ALIGNED.format("labels"))
        cells = domains * classes + labels
        return features, cells.argsort(stable=True), cells.bincount(minlength=sources * classes).view(sources, classes)

    def partners(self, rows: Tensor, labels: Tensor, source: int) -> Tensor:
        """For some rows of one source, the rows that stand for the same objects in every source (S × B)."""
        _, order, counts = self.pool
        sources = torch.arange(self.task.num_sources, device=rows.device).unsqueeze(1)
        if self.options.aligned:
            return rows + (sources - source) * self.task.train_images[0]
        starts, sizes = (counts.flatten().cumsum(0).view_as(counts) - counts)[:, labels], counts[:, labels]
        drawn = starts + torch.randint_like(sizes, 2**31) % sizes.clamp(min=1)
        # An image stands for itself in its own source, and in a source that lacks its class.
        return order[drawn.clamp(max=len(order) - 1)].where((sources != source) & (sizes > 0), rows)

    def reconstruction_loss(self, batch: Batch) -> Tensor:
        source = self.trainer.step % self.task.num_sources
        wanted, rows, labels = (batch.per_domain(t)[source] for t in (batch.images, batch.indices, batch.labels))
        x = self.pool[0][self.partners(rows, labels, source)]
        if self.options.corruption:
            x = x * (torch.rand_like(x) >= self.options.corruption)
        decoder = self.decoder[source]
        penalty = self.encoder.weight.square().sum() + decoder.get_parameter("weight").square().sum()
        eta = self.options.eta * self.backbone.width / 256  # by default the authors' 3e-6 against the mean error
        return self.error(decoder(self.encode(x)), wanted) + eta * penalty
