"""Low-rank exemplar SVMs: each training image gets its own classifier against all images of the other classes.

Within a class, the matrix of what each classifier makes of each exemplar is pushed towards a low rank, which groups the
exemplars into latent domains; domain labels are not used. Xu et al., Exploiting Low-Rank Structure from Latent Domains
for Domain Generalization (ECCV 2014).

The objective with its logistic loss, the alternation and the mean of the five best exemplars are recalled, and are not
confirmed from the paper or its code. The defaults are our own.

Departures: the features are centred, reduced to their first `components` principal directions and scaled to length 1;
at most `samples` images take part, since the cost is quadratic; W takes a few steps of L-BFGS in each alternation, not
gradient descent to convergence. AlexNet's features are torchvision's fc7, where the published PACS row has Caffe's fc6.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad, softplus

from dgbench import Choice, LogUniform, option, register
from dgbench.nn.fitted import Fitted, sample_rows

BIBTEX = """@inproceedings{xu2014exploiting,
  author = {Xu, Z. and Li, W. and Niu, L. and Xu, D.},
  title = {Exploiting Low-Rank Structure from Latent Domains for Domain Generalization},
  booktitle = {ECCV}, year = 2014}"""


def minimise(objective: Callable[[Tensor], Tensor], start: Tensor, iterations: int) -> Tensor:
    """The line search sees to it that the objective does not rise."""
    w = start.clone().requires_grad_()
    lbfgs = torch.optim.LBFGS([w], max_iter=iterations, max_eval=3 * iterations, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        lbfgs.zero_grad()
        value = objective(w)
        value.backward()
        return value.detach()

    lbfgs.step(evaluate)
    return w.detach()


def shrink(matrix: Tensor, amount: float) -> Tensor:
    """Lower the singular values by `amount`, but not below 0."""
    u, values, vh = torch.linalg.svd(matrix)
    return u * (values - amount).clamp(min=0) @ vh


@register("lre-svm", version=1, title="LRE-SVM", bibtex=BIBTEX, family="fixed features")
class LRESVM(Fitted):
    @dataclass(frozen=True)
    class Options:
        c1: float = option(10.0, above=0, search=LogUniform(1, 1000))
        """The weight of the exemplar's loss."""
        c2: float = option(1.0, above=0, search=LogUniform(0.1, 100))
        """The weight of each negative's loss."""
        lambda1: float = option(1.0, min=0, search=LogUniform(0.1, 10))
        """The weight of the nuclear norm of Z. At 0 these are plain exemplar SVMs."""
        lambda2: float = option(1.0, above=0, search=LogUniform(0.1, 10))
        """The weight of Z's distance from the likelihood matrix."""
        alternations: int = option(10, min=0)
        """At most; they stop once one lowers the objective by less than a thousandth."""
        top: int = option(5, min=1, search=Choice((1, 5, 10)))
        """How many exemplars make a class's score."""
        components: int = option(512, min=1)
        samples: int = option(4000, min=2, max=20000)

    from_memory = True
    options: Options
    centre: Tensor
    basis: Tensor
    exemplars: Tensor
    classes: Tensor

    def setup(self) -> None:
        self.head = nn.Identity()
        for name in ("centre", "basis", "exemplars"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("classes", torch.empty(0, dtype=torch.int64))

    def embed(self, features: Tensor) -> Tensor:
        return pad(normalize((features - self.centre) @ self.basis), (0, 1), value=1.0)

    def fit(self, features: Tensor, labels: Tensor, domains: Tensor) -> None:
        rows = sample_rows(labels, self.options.samples)
        features, labels = features[rows], labels[rows]
        self.centre = features.mean(0)
        self.basis = torch.pca_lowrank(features, min(self.options.components, *features.shape), niter=1)[2]
        x = self.embed(features)
        self.exemplars = torch.cat([self.fit_class(x[labels == k], x[labels != k]) for k in labels.unique()])
        self.classes = labels.sort().values

    def exemplar_loss(self, w: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
        """J(W), where row i of W is the classifier of positive i."""
        own, others = softplus(-(w * positives).sum(1)).sum(), softplus(w @ negatives.T).sum()
        return w.square().sum() + self.options.c1 * own + self.options.c2 * others

    def fit_class(self, positives: Tensor, negatives: Tensor) -> Tensor:
        options, mean = self.options, positives.mean(0, keepdim=True)
        # The exemplars share their negatives, so the classifier of their mean is a cheap start that is close to all.
        w = minimise(lambda w: self.exemplar_loss(w, mean, negatives), torch.zeros_like(mean), 30)
        w = minimise(lambda w: self.exemplar_loss(w, positives, negatives), w.repeat(len(positives), 1), 10)
        for _ in range(options.alternations if options.lambda1 else 0):
            z = shrink((positives @ w.T).sigmoid(), options.lambda1 / (2 * options.lambda2))

            def objective(w: Tensor, z: Tensor = z) -> Tensor:
                gap = (z - (positives @ w.T).sigmoid()).square().sum()
                return self.exemplar_loss(w, positives, negatives) + options.lambda2 * gap

            before, w = objective(w), minimise(objective, w, 3)
            if objective(w) > 0.999 * before:
                break
        return w

    def predict(self, images: Tensor) -> Tensor:
        likelihoods = (self.embed(self.backbone(images)) @ self.exemplars.T).sigmoid()
        top, scores = min(self.options.top, len(self.classes)), []
        for k in range(self.task.num_classes):
            members = self.classes == k
            scores.append((likelihoods * members).topk(top).values.sum(1) / members.sum().clamp(1, top))
        return torch.stack(scores, 1).clamp(min=1e-30).log()

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if sum(self.task.train_images) > self.options.samples:
            yield f"Uses {self.options.samples:,} of the training images."
