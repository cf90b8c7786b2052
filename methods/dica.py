"""Domain-invariant component analysis: a kernel projection under which the sources' distributions differ least.

DICA keeps the directions that tell the classes apart, and uDICA (`supervised=false`) those that keep the variance.
Muandet et al., Domain Generalization via Invariant Feature Representation (ICML 2013).

The eigenproblems and the eigenvectors' scale are those of the authors' code (krikamol/dg-dica). It takes its kernels as
given and has no classifier: the Gaussian kernel of median width, the label kernel 1[y = y′], λ, ε, the number of
components and the linear SVM are choices made here.

Departures: a new image's kernel is centred by the training means, where the code takes the test set's own. The
projection is found from at most `samples` images, since its cost is cubic. Both real directions of a complex pair of
eigenvectors are kept. AlexNet's features are torchvision's fc7, where the published PACS row has Caffe's fc6.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, pad

from dgbench import LogUniform, option, register
from dgbench.nn import fit_svm
from dgbench.nn.fitted import Fitted, sample_rows

BIBTEX = r"""@inproceedings{muandet2013domain,
  author = {Muandet, K. and Balduzzi, D. and Sch{\"o}lkopf, B.},
  title = {Domain Generalization via Invariant Feature Representation},
  booktitle = {ICML}, year = 2013}"""


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return (a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T).clamp(min=0)


def distributional_variance(g: Tensor, domains: Tensor) -> Tensor:
    """G Q G, without forming Q: it is the covariance of the sources' mean columns of G."""
    means = torch.stack([g[:, domains == domain].mean(1) for domain in domains.unique()], 1)
    means = means - means.mean(1, keepdim=True)
    return means @ means.T / means.shape[1]


def supervised_components(g: Tensor, r: Tensor, labels: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Solve G_y (G_y + nεI)⁻¹ G² b = γ R b with |b| = 1. As G_y is Y Yᵀ, the problem has only K dimensions."""
    y = one_hot(labels).to(g.dtype)
    y = y - y.mean(0)
    ridge = y.T @ y + len(y) * epsilon * torch.eye(y.shape[1])
    left = torch.linalg.solve(ridge, torch.cholesky_solve(y, torch.linalg.cholesky(r)), left=False)
    gamma, vectors = torch.linalg.eig(y.T @ g @ g @ left)
    return gamma.real, normalize(left @ (vectors.real + vectors.imag), dim=0)


def unsupervised_components(g: Tensor, r: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Solve G² b = γ R b with bᵀ R b = 1, for the largest γ."""
    from scipy.linalg import eigh

    gamma, vectors = eigh((g @ g).numpy(), r.numpy(), subset_by_index=(max(len(g) - count, 0), len(g) - 1))
    return torch.from_numpy(gamma), torch.from_numpy(vectors)


@register("dica", version=1, title="DICA", bibtex=BIBTEX, family="fixed features")
class DICA(Fitted):
    @dataclass(frozen=True)
    class Options:
        supervised: bool = True
        components: int | None = option(None, min=1)
        """m. By default 256 for uDICA, and for DICA one less than the classes, which is all that it has."""
        bandwidth: float = option(1.0, above=0, search=LogUniform(0.3, 3))
        """The kernel's σ, as a multiple of the median distance."""
        ridge: float = option(1e-3, min=1e-8, search=LogUniform(1e-4, 1))
        """λ."""
        epsilon: float = option(1e-4, min=1e-8)
        svm_c: float = option(10.0, above=0, search=LogUniform(0.1, 100))
        samples: int = option(4000, min=2, max=20000)

    options: Options
    head: nn.Linear
    centre: Tensor
    sigma: Tensor
    support: Tensor
    kernel_mean: Tensor
    projection: Tensor

    def setup(self) -> None:
        options, classes = self.options, self.task.num_classes
        count = min(options.components or classes, classes - 1) if options.supervised else options.components or 256
        self.head = nn.Linear(count, classes)
        for name in ("centre", "sigma", "support", "kernel_mean", "projection"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, features: Tensor, labels: Tensor, domains: Tensor) -> None:
        options, count = self.options, self.head.in_features
        rows = sample_rows(domains * self.task.num_classes + labels, options.samples)
        self.centre = features[rows].mean(0)  # distances lose fewer digits when they are taken near the origin
        self.support = features[rows] - self.centre
        distances = squared_distances(self.support.double(), self.support.double())
        median = distances[torch.ones_like(distances, dtype=torch.bool).triu(1)].median().sqrt()
        self.sigma = (options.bandwidth * median.nan_to_num()).clamp(min=1e-6).float()
        kernel = self.gaussian(distances)
        g = kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()
        r = distributional_variance(g, domains[rows]) + g
        r.diagonal().add_(options.ridge)

        if options.supervised:
            gamma, b = supervised_components(g, r, labels[rows], options.epsilon)
        else:
            gamma, b = unsupervised_components(g, r, count)
        largest = gamma.argsort(descending=True)[:count]
        largest = largest[gamma[largest] > 1e-9 * gamma.max().abs()]  # few images or classes have fewer components
        b = pad(b[:, largest] / gamma[largest].sqrt(), (0, count - len(largest)))
        self.kernel_mean, self.projection = kernel.mean(0).float(), (b - b.mean(0)).float()
        fit_svm(self.head, torch.cat([self.project(part) for part in features.split(1024)]), labels, options.svm_c)

    def gaussian(self, distances: Tensor) -> Tensor:
        return (distances / (-2 * self.sigma.square())).exp()

    def project(self, features: Tensor) -> Tensor:
        """G̃ B. Centring each row of the kernel is left to `projection`, whose columns have mean 0."""
        kernel = self.gaussian(squared_distances(features - self.centre, self.support))
        return (kernel - self.kernel_mean) @ self.projection

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.project(self.backbone(images)))

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if sum(self.task.train_images) > self.options.samples:
            yield f"Finds its projection from {self.options.samples:,} of the training images."
