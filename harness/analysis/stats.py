"""Student's t intervals and Holm's correction."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.special import stdtr, stdtrit

MOST_SEEDS = 1000
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean and its uncertainty. With `log`, `center` and `error` are of the logarithms: a geometric mean."""

    center: float
    error: float | None  # the standard error; None from a single draw, 0 for an exact value
    n: int = 1
    freedom: float = math.inf
    log: bool = False
    alpha: float = 0.05

    @property
    def value(self) -> float:
        return self._unlog(self.center)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.error is None:
            return None
        half = self.error and self.error * float(stdtrit(self.freedom, 1 - self.alpha / 2))
        return self._unlog(self.center - half), self._unlog(self.center + half)

    def p_differs(self) -> float:
        """The two-sided p-value against no difference: 0, or a ratio of 1."""
        return self._p_beyond(abs(self.center))

    def p_within(self, margin: float) -> float:
        """Two one-sided tests, doubled: below alpha exactly when the interval lies inside the margin."""
        return self._p_beyond(self.on_scale(margin) - abs(self.center))

    def on_scale(self, margin: float) -> float:
        """On a log scale, a margin of 0.1 is a factor of 1.1."""
        return math.log1p(margin) if self.log else margin

    def _p_beyond(self, distance: float) -> float:
        if self.error is None or distance <= 0:
            return 1.0
        return 2 * float(stdtr(self.freedom, -distance / self.error)) if self.error else 0.0

    def _unlog(self, value: float) -> float:
        return math.exp(min(value, 709)) if self.log else value


def estimate(values: Iterable[float], alpha: float = 0.05, *, log: bool = False) -> Estimate | None:
    """The mean of independent draws; with `log`, their geometric mean, which needs them all positive."""
    draws = list(values)
    if not draws or (log and min(draws) <= 0):
        return None
    if log:
        draws = [math.log(draw) for draw in draws]
    n = len(draws)
    mean = draws[0] if min(draws) == max(draws) else math.fsum(draws) / n
    error = math.hypot(*(draw - mean for draw in draws)) / math.sqrt((n - 1) * n) if n > 1 else None
    return Estimate(mean, error, n, n - 1, log, alpha)


def unpaired(a: Estimate, b: Estimate) -> Estimate:
    """Welch's estimate of a - b, or of a / b on a log scale."""
    center, n = a.center - b.center, min(a.n, b.n)
    if a.error is None or b.error is None:
        return Estimate(center, None, n, log=a.log, alpha=a.alpha)
    error = math.hypot(a.error, b.error)
    freedom = 1 / ((a.error / error) ** 4 / a.freedom + (b.error / error) ** 4 / b.freedom) if error else math.inf
    return Estimate(center, error, n, freedom, a.log, a.alpha)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values: taking those below alpha makes any false verdict at most alpha likely."""
    adjusted, running = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = max(running, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = running
    return adjusted


def seeds_needed(difference: Estimate, margin: float | None, alpha: float) -> int | None:
    """Seeds in all for an 80% chance of a verdict, were the observed mean and spread true. None: over MOST_SEEDS."""
    if not difference.error:
        return None
    spread = difference.error * math.sqrt(difference.n)
    effect, limit = abs(difference.center), difference.on_scale(margin or 0)

    def enough(n: int) -> bool:
        error = spread / math.sqrt(n)
        half = error * stdtrit(n - 1, 1 - alpha / 2)  # of the interval

        def chance_within(distance: float) -> float:
            """That the mean of n seeds lands this near to 0."""
            return stdtr(n - 1, (distance - effect) / error) - stdtr(n - 1, (-distance - effect) / error)

        # There is no verdict if the interval both holds 0 and reaches past the margin.
        return bool(chance_within(half) - chance_within(max(0.0, limit - half)) <= 1 - POWER)

    counts = range(difference.n + 1, MOST_SEEDS + 1)
    index = bisect_left(counts, True, key=enough)
    return counts[index] if index < len(counts) else None
