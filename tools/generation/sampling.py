"""Chooses the next token from a model's logits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from intarsia.runtime.tensors import Array
from intarsia.support.errors import RunError


@dataclass(frozen=True)
class Sampling:
    """The sampling options. They mean what they do in transformers, and are applied in its order."""

    repetition_penalty: float = 1.0
    temperature: float = 0.0
    """At 0, the likeliest token is always taken."""
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0

    @staticmethod
    def names() -> list[str]:
        return [each.name for each in fields(Sampling)]

    @staticmethod
    def of(recommended: Mapping[str, float], given: Mapping[str, float]) -> Sampling:
        """Merges the user's options over the model's. Giving `top_k`, `top_p` or `min_p` turns sampling on."""
        implied = {"temperature": 1.0} if given.keys() & {"top_k", "top_p", "min_p"} else {}
        chosen = implied | {name: recommended[name] for name in Sampling.names() if name in recommended} | dict(given)
        return Sampling(top_k=int(chosen.pop("top_k", 0)), **chosen)

    def choose(self, logits: Array, earlier: Sequence[int], rng: np.random.Generator) -> int:
        tokens, chances = self.candidates(logits, earlier)
        return int(tokens[0] if len(tokens) == 1 else rng.choice(tokens, p=chances))

    def candidates(self, logits: Array, earlier: Sequence[int]) -> tuple[Array, Array]:
        """Returns the tokens that may come next, and the probability of each."""
        scores = logits.ravel()
        if self.repetition_penalty != 1:
            scores, seen = scores.copy(), np.array(earlier, int)
            scores[seen] *= np.where(scores[seen] < 0, self.repetition_penalty, 1 / self.repetition_penalty)
        best = scores.argmax()
        if not np.isfinite(scores[best]):
            raise RunError(f"The model's logits hold {scores[best]}. Compile it with more exact --weights, or none.")
        if self.temperature == 0:
            return np.array([best]), np.ones(1)
        least = np.partition(scores, -self.top_k)[-self.top_k] if 0 < self.top_k < len(scores) else -np.inf
        tokens = np.flatnonzero(scores >= least)
        weights = np.exp((scores[tokens].astype(float) - scores[best]) / self.temperature)
        is_kept = weights >= max(self.min_p, _least_in_nucleus(weights, self.top_p))
        return tokens[is_kept], weights[is_kept] / weights[is_kept].sum()


def _least_in_nucleus(weights: Array, share: float) -> float:
    """Returns the cutoff of the nucleus: the smallest of the largest weights that together reach `share`."""
    if share >= 1:
        return 0
    total = weights.sum()
    # Sorting a whole vocabulary would take longer than a small model's step. The weights left out are too few to count.
    ordered = np.sort(weights[weights >= min((1 - share) * total / len(weights), 1)])[::-1]
    return float(ordered[min(np.searchsorted(ordered.cumsum(), share * total), len(ordered) - 1)])
