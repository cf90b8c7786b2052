"""What stored logits say: the confusion matrix, and the most confident mistakes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

from dgbench.results.predictions import Predictions


@dataclass(frozen=True)
class Mistake:
    image: str
    label: str
    guess: str
    log_odds: float
    """Of the guess. Unlike its probability, this does not round to a tie among the most confident."""
    seed: int

    @property
    def confidence(self) -> float:
        """The softmax probability, in percent."""
        return 100 * float(expit(self.log_odds))


def confusion(seeds: Sequence[Predictions]) -> np.ndarray:
    """Images by true class (rows) and predicted class, summed over the seeds."""
    size = len(seeds[0].classes)
    pairs = np.concatenate([seed.labels * size + seed.logits.argmax(1) for seed in seeds])
    return np.bincount(pairs, minlength=size * size).reshape(size, size)


def commonest_confusions(matrix: np.ndarray, most: int) -> list[tuple[int, int]]:
    """The largest entries off the diagonal, as (true, predicted)."""
    wrong = matrix - np.diag(matrix.diagonal())
    order = np.argsort(-wrong, axis=None, kind="stable")[: min(most, np.count_nonzero(wrong))]
    return [divmod(int(place), len(matrix)) for place in order]


def confident_mistakes(seeds: Mapping[int, Predictions], most: int) -> list[Mistake]:
    """Each image once, with the seed that was surest of a wrong class."""
    found = [mistake for number, seed in seeds.items() for mistake in _mistakes(number, seed, most)]
    by_image: dict[str, Mistake] = {}
    for mistake in sorted(found, key=lambda mistake: -mistake.log_odds):
        by_image.setdefault(mistake.image, mistake)
    return list(by_image.values())[:most]


def _mistakes(number: int, seed: Predictions, most: int) -> list[Mistake]:
    guesses = seed.logits.argmax(1)
    wrong = np.flatnonzero(guesses != seed.labels)
    others = np.nan_to_num(seed.logits[wrong]).astype(np.float64)
    top = others.max(1)
    others[np.arange(len(wrong)), guesses[wrong]] = -np.inf
    log_odds = top - logsumexp(others, axis=1) if len(wrong) else top
    order = np.argsort(-log_odds, kind="stable")[:most]
    return [
        Mistake(seed.ids[row], seed.classes[seed.labels[row]], seed.classes[guesses[row]], float(odds), number)
        for row, odds in zip(wrong[order], log_odds[order], strict=True)
    ]
