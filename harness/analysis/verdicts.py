"""From a difference to a verdict. Every verdict in every output is made by `decide`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, NamedTuple

from harness.analysis.comparable import obstacle
from harness.analysis.differences import contrast, mean
from harness.analysis.doubts import doubts, explaining, lost_seeds
from harness.analysis.ladder import BUDGET_KEYS
from harness.analysis.reasons import Reason
from harness.analysis.stats import Estimate, Family, seeds_needed
from harness.runs.table import Draw, Row

Verdict = Literal["better", "worse", "ahead early", "behind early", "equivalent", "not resolved", "no verdict"]

# The verdicts that take a side: whether it is the row's.
AHEAD: dict[Verdict, bool] = {"better": True, "ahead early": True, "worse": False, "behind early": False}
EARLY = ("ahead early", "behind early")
LEAST_BUDGET = 10  # tokens per parameter; below it, the order of language models is mostly that of their starts
DIAGNOSTICS = ("gain", "stability")  # metrics that describe a model at any budget, and do not rank it


class Question(NamedTuple):
    row: Row
    against: Row
    metric: str
    margin: float | None = None


@dataclass(frozen=True)
class Comparison:
    question: Question
    difference: Estimate | None  # its interval is at the verdict's own level, so the two always agree
    verdict: Verdict
    reason: Reason | None = None  # why it is not resolved, or has no verdict
    doubt: str = ""  # that reason in full, where it is `Reason.DOUBT`
    p_adjusted: float | None = None

    @property
    def row(self) -> Row:
        return self.question.row

    @property
    def against(self) -> Row:
        return self.question.against

    @property
    def ahead(self) -> bool | None:
        return AHEAD.get(self.verdict)

    def share(self, difference: float) -> float | None:
        """A value of the difference, as a share of the other side's score."""
        if self.difference and self.difference.log:
            return difference - 1
        score = mean(self.against, self.question.metric)
        return difference / abs(score.value) if score and score.value else None

    @property
    def shares(self) -> tuple[float, float] | None:
        """The interval, in shares of the other side's score."""
        if self.difference is None or self.difference.interval is None:
            return None
        low, high = map(self.share, self.difference.interval)
        return None if low is None or high is None else (low, high)

    @property
    def seeds_needed(self) -> int | None:
        """The seeds in all that would probably resolve it, at a further look that shares the error rate."""
        if self.reason is not Reason.FEW_DRAWS or self.difference is None:
            return None
        return seeds_needed(replace(self.difference, looks=self.difference.looks + 1), self.question.margin)

    @property
    def hours_needed(self) -> float | None:
        """The training that those seeds would add, one run after another."""
        needed, seconds = self.seeds_needed, 0.0
        for side in (self.row, self.against):
            took = [run.seconds for run in side.finished.values() if run.seconds]
            if needed is None or not took:
                return None
            seconds += max(0, needed - len(side.finished)) * fmean(took)
        return seconds / 3600


def decide(question: Question, difference: Estimate | None) -> Comparison:
    """`difference` carries the level at which it is tested."""
    row, against, metric, margin = question
    if barred := obstacle(row, against, metric):
        return Comparison(question, None, "no verdict", barred)
    if difference is None:
        return Comparison(question, None, "no verdict", Reason.NO_RUN)
    better = row.quantity(metric).better
    if better is None:
        return Comparison(question, difference, "no verdict", Reason.NO_DIRECTION)

    equivalent = margin is not None and difference.p_within(margin) < difference.alpha
    differs = not equivalent and difference.p_differs() < difference.alpha
    ahead = (difference.center > 0) == (better == "higher") if differs else None
    if doubt := explaining(row, against, metric, ahead=ahead):
        # Where seeds were lost, the difference of the luckier ones would only mislead.
        is_whole = not any(any(lost_seeds(side, metric)) for side in (row, against))
        point = difference.without_interval() if is_whole else None
        return Comparison(question, point, "no verdict", Reason.DOUBT, doubt)
    if equivalent:
        return Comparison(question, difference, "equivalent")
    if not differs:
        return Comparison(question, difference, "not resolved", why_open(difference, row.draws[metric]))
    if is_early(against, metric):
        return Comparison(question, difference, "ahead early" if ahead else "behind early")
    return Comparison(question, difference, "better" if ahead else "worse")


def is_early(row: Row, metric: str) -> bool:
    """Whether even the longest run of this language model at this size is too short to rank it."""
    if row.draws.get(metric) is not Draw.SEED or row.quantity(metric).metric in DIAGNOSTICS:
        return False
    if "pretrained" in row.variant.model:
        return False
    budgets = [other.tokens_per_param for other in row.siblings(BUDGET_KEYS) if other.tokens_per_param]
    if not budgets:
        return row.setting("task.kind") in ("lm", "mlm")  # it was not counted, so it is not known to be long enough
    return round(max(budgets), 1) < LEAST_BUDGET


def why_open(found: Estimate, draw: Draw) -> Reason:
    if found.error:
        return Reason.FEW_DRAWS
    if found.center == 0 and (found.n > 1 or found.error == 0):
        return Reason.IDENTICAL
    if found.n > 1:
        return Reason.NO_VARIANCE
    return Reason.ONE_PROCESS if draw is Draw.PROCESS else Reason.ONE_SEED


def p_clear(found: Estimate | None, margin: float | None) -> float:
    """Below alpha when the interval holds neither 0 nor either margin."""
    if found is None:
        return 1.0
    limit = found.on_scale(margin or 0)
    return max(found.p_differs(null) for null in {0, limit, -limit})


def in_family(question: Question, difference: Estimate | None, family: Family, weight: float) -> Comparison:
    """The verdict at this question's share of the family's error rate."""
    if difference is None:
        return decide(question, None)
    found = decide(question, difference.at_level(family.level(question.row.setup.analysis.alpha, weight)))
    if found.difference is None or found.difference.error is None:
        return found
    return replace(found, p_adjusted=family.adjusted(difference.p_differs(), weight))


def compare_all(questions: Sequence[Question], differences: Sequence[Estimate | None] = ()) -> list[Comparison]:
    """Questions that share one error rate equally."""
    if not questions:
        return []
    found = differences or [contrast(row, against, metric) for row, against, metric, _ in questions]
    pairs = list(zip(questions, found, strict=True))
    family = Family([p_clear(difference, question.margin) for question, difference in pairs], [1.0] * len(pairs))
    return [in_family(question, difference, family, 1.0) for question, difference in pairs]


def is_sound(row: Row, metric: str) -> bool:
    """Whether the row's score can stand on a curve, where an error in either direction would matter."""
    return metric in row.samples and not any(doubts(row, metric))
