"""MMLD: find latent domains by clustering the images' styles, and learn features from which they cannot be told.

It ignores the true domain labels. Before each epoch k-means groups the statistics of the early feature maps; a
discriminator learns those groups behind a gradient reversal, and an entropy term keeps the classes apart. Matsuura and
Harada, Domain Generalization Using a Mixture of Multiple Latent Domains (AAAI 2020).

Departures: λ rises at every step, not at every epoch, so that it engages in a run of one or two epochs. Batches hold
equally many images of each source, as for every method. The protocol, not the method, gives new layers a higher rate.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, Choice, LogUniform, Method, Unsupported, option, register
from dgbench.nn import entropy, ramp, reverse_gradient

BIBTEX = """@inproceedings{matsuura2020domain,
  author = {Matsuura, T. and Harada, T.},
  title = {Domain Generalization Using a Mixture of Multiple Latent Domains},
  booktitle = {AAAI}, year = 2020}"""

_COMPONENTS = 256


def cluster(styles: np.ndarray, count: int, previous: np.ndarray, seed: int) -> np.ndarray:
    """k-means on the leading principal components, with the clusters numbered to agree most with `previous`."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    reduced = PCA(min(_COMPONENTS, *styles.shape), random_state=seed).fit_transform(styles)
    found = KMeans(count, n_init=10, random_state=seed).fit_predict(reduced)
    overlap = np.bincount(found * count + previous, minlength=count**2).reshape(count, count)
    return linear_sum_assignment(overlap, maximize=True)[1][found]


@register("mmld", version=1, title="MMLD", bibtex=BIBTEX, family="feature alignment")
class MMLD(Method):
    @dataclass(frozen=True)
    class Options:
        clusters: int = option(3, min=2, max=1000, search=Choice((2, 3, 4, 5)))
        """K̂, the number of latent domains."""
        adversarial_weight: float = option(1.0, min=0, search=LogUniform(0.1, 2))
        """Multiplies λ in the gradient reversal."""
        entropy_weight: float = option(1.0, min=0, search=LogUniform(0.1, 2))
        """Multiplies λ in the entropy term."""
        epochs_per_clustering: float = option(1.0, above=0)

    options: Options
    pseudo_domains: Tensor
    cluster_sizes: Tensor

    def setup(self) -> None:
        task, clusters, images = self.task, self.options.clusters, sum(self.task.train_images)
        width = self.backbone.as_resnet().width
        if images < clusters:
            raise Unsupported(f"cannot find {clusters} clusters in {images} training images. Lower --set clusters=N.")
        self.discriminator = nn.Sequential(
            *(nn.Linear(width, 1024), nn.ReLU(), nn.Dropout()),
            *(nn.Linear(1024, 1024), nn.ReLU(), nn.Dropout()),
            nn.Linear(1024, clusters),
        )
        self.register_buffer("pseudo_domains", torch.zeros(images, dtype=torch.long))
        self.register_buffer("cluster_sizes", torch.zeros(clusters, dtype=torch.long))
        self.interval = math.ceil(self.options.epochs_per_clustering * images / (task.num_sources * task.batch_size))

    def style(self, images: Tensor) -> Tensor:
        """Each channel's mean and standard deviation after the first stage and after the second."""
        resnet = self.backbone.as_resnet()
        first = resnet.layer1(resnet.stem(images))
        moments = (torch.std_mean(maps.float(), (2, 3), correction=0) for maps in (first, resnet.layer2(first)))
        return torch.cat([part for std, mean in moments for part in (mean, std)], 1)

    @torch.no_grad()
    def find_domains(self) -> None:
        self.eval()
        styles = torch.cat([self.style(images) for images, _, _ in self.trainer.scan()]).cpu().double().numpy()
        self.train()
        if not np.isfinite(styles).all():  # the run has diverged, which its loss will show
            return
        count, seed = self.options.clusters, int(torch.randint(2**31, ()))
        found = torch.from_numpy(cluster(styles, count, self.pseudo_domains.cpu().numpy(), seed))
        self.pseudo_domains.copy_(found)
        self.cluster_sizes.copy_(found.bincount(minlength=count))

    def loss(self, batch: Batch) -> Tensor:
        if self.trainer.step % self.interval == 0:
            self.find_domains()
        options, strength = self.options, ramp(self.trainer.progress)
        features = self.backbone(batch.images)
        logits = self.head(features)
        guesses = self.discriminator(reverse_gradient(features, options.adversarial_weight * strength)).float()
        adversarial = cross_entropy(guesses, self.pseudo_domains[batch.indices], 1 / self.cluster_sizes.clamp_min(1))
        return cross_entropy(logits, batch.labels) + options.entropy_weight * strength * entropy(logits) + adversarial

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        """How many of each source's images are in each latent domain."""
        by_source = zip(self.task.sources, self.pseudo_domains.split(list(self.task.train_images)), strict=True)
        return {"clusters": {name: found.bincount(minlength=self.options.clusters) for name, found in by_source}}
