"""DomainDrop: drop the channels that give the source away, and ask two such drops of an image to agree.

A linear discriminator after each stage scores the channels, and one stage, drawn anew in each step, drops by those
scores. Guo et al., DomainDrop: Suppressing Domain-Sensitive Channels for Domain Generalization (ICCV 2023).

The scores and the scale of the consistency loss are those of the authors' code. That code passes the batch twice
through the whole network. Here the two copies part at the stage that drops, which gives the same loss and gradient.

Departure: where all channels score alike, as at a position where none is active, they score 0 and not NaN.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Uniform, option, register
from dgbench.nn import in_float32, reverse_gradient

BIBTEX = """@inproceedings{guo2023domaindrop,
  author = {Guo, J. and Qi, L. and Shi, Y.},
  title = {{DomainDrop}: Suppressing Domain-Sensitive Channels for Domain Generalization},
  booktitle = {ICCV}, year = 2023}"""


def stretched(scores: Tensor) -> Tensor:
    """From 0 for the lowest channel to 1 for the highest."""
    low, high = scores.aminmax(dim=1, keepdim=True)
    return (scores - low) / (high - low).clamp_min(1e-12)


@torch.no_grad()
def channel_scores(maps: Tensor, weights: Tensor) -> Tensor:
    """N × C: how much a channel speaks for its image's source, whose row of the discriminator is in `weights`."""
    return stretched(stretched(maps * weights[..., None, None]).mean((2, 3)))


def draw_mask(scores: Tensor, share: float) -> Tensor:
    """0 for a `share` of each row, drawn in proportion to the scores without replacement. Each row's mean is 1."""
    channels = scores.shape[1]
    count = int(share * channels)
    dropped = (torch.rand_like(scores).log() / scores).topk(count).indices
    return torch.full_like(scores, channels / (channels - count)).scatter(1, dropped, 0.0)


@in_float32
def disagreement(logits: Tensor, temperature: float) -> Tensor:
    """The symmetric KL divergence between the batch's halves, divided by the number of classes."""
    log_p, log_q = (logits / temperature).log_softmax(1).chunk(2)
    return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).mean() / 2


@register("domaindrop", version=1, title="DomainDrop", family="regularisation", bibtex=BIBTEX)
class DomainDrop(Method):
    @dataclass(frozen=True)
    class Options:
        share: float = option(0.33, min=0, below=1, search=Uniform(0.1, 0.5))
        """The share of the stage's channels that each image loses."""
        p: float = option(0.8, min=0, max=1, search=Uniform(0.5, 1))
        """The chance that a step drops at all."""
        reversal: float = option(0.25, min=0, search=LogUniform(0.05, 1))
        """How strongly the network works against the discriminators."""
        weight: float = option(1.5, min=0, search=LogUniform(0.5, 5))
        """The weight of the consistency loss."""
        temperature: float = option(5.0, above=0)

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        widths = self.backbone.as_resnet().stage_widths
        self.discriminators = nn.ModuleList(nn.Linear(width, self.task.num_sources) for width in widths)

    def loss(self, batch: Batch) -> Tensor:
        resnet, options = self.backbone.as_resnet(), self.options
        dropping = int(torch.randint(len(resnet.stages), ())) if torch.rand(()) < options.p else None
        x, labels, domains, domain_losses = resnet.stem(batch.images), batch.labels, batch.domains, []
        for number, (stage, discriminator) in enumerate(zip(resnet.stages, self.discriminators, strict=True)):
            x = stage(x)
            guesses = discriminator(reverse_gradient(x.mean((2, 3)), options.reversal))
            domain_losses.append(cross_entropy(guesses, domains))
            if number == dropping:
                scores = channel_scores(x, discriminator.get_parameter("weight")[domains])
                x, scores, labels, domains = (torch.cat([each, each]) for each in (x, scores, labels, domains))
                x = x * draw_mask(scores, options.share).to(x.dtype)[..., None, None]
        logits = self.head(resnet.pool(x))
        loss = cross_entropy(logits, labels) + torch.stack(domain_losses).mean()
        return loss if dropping is None else loss + options.weight * disagreement(logits, options.temperature)
