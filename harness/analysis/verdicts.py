"""Verdicts from paired differences, with Holm's correction over a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.analysis.metrics import EXACT, TIMES, higher_is_better
from harness.analysis.stats import MOST_SEEDS, Estimate, holm, seeds_needed
from harness.analysis.study import Entry, Study, contrast

Verdict = Literal["better", "worse", "equivalent", "not resolved"]


class Question(NamedTuple):
    entry: Entry
    against: Entry
    metric: str
    margin: float | None = None


@dataclass(frozen=True)
class Comparison:
    question: Question
    difference: Estimate | None
    p_adjusted: float
    verdict: Verdict
    reason: str = ""  # why it is not resolved


def answer(questions: Sequence[Question], alpha: float) -> list[Comparison]:
    """Answer a family of questions."""
    differences = [contrast(q.entry, q.against, q.metric) for q in questions]
    differs = holm([d.p_differs() if d else 1.0 for d in differences])
    within = holm(
        [d.p_within(q.margin) if d and q.margin else 1.0 for q, d in zip(questions, differences, strict=True)]
    )
    comparisons = []
    for question, difference, p_differs, p_within in zip(questions, differences, differs, within, strict=True):
        verdict: Verdict = "not resolved"
        if p_within < alpha:
            verdict = "equivalent"
        elif difference and p_differs < alpha:
            verdict = "better" if (difference.center > 0) == higher_is_better(question.metric) else "worse"
        # The pairs that finished flatter whichever side lost a seed.
        ours, theirs = lost_seeds(question.entry, question.metric), lost_seeds(question.against, question.metric)
        if (ours and verdict != "worse") or (theirs and verdict != "better"):
            verdict, reason = "not resolved", "a seed diverged"
        else:
            reason = _why(question, difference, alpha / len(questions)) if verdict == "not resolved" else ""
        comparisons.append(Comparison(question, difference, p_differs, verdict, reason))
    return comparisons


def lost_seeds(entry: Entry, metric: str) -> bool:
    """Whether divergence, of the run or of this metric alone, took seeds out of this metric's sample."""
    return metric not in EXACT and metric not in TIMES and bool(entry.diverged or entry.not_finite[metric])


def against_baseline(study: Study) -> dict[Entry, Comparison]:
    """The verdicts of the comparison table."""
    if study.score is None:
        return {}
    analysis = study.manifest.analysis
    questions = [Question(e, e.baseline, study.score, analysis.margin) for e in study.entries if e.baseline]
    return {comparison.question.entry: comparison for comparison in answer(questions, analysis.alpha)}


def clear_winners(study: Study, verdicts: dict[Entry, Comparison]) -> set[Entry]:
    """At each point of the sweep, the entry that is better than every other, if there is one."""
    metric, analysis = study.score, study.manifest.analysis
    if metric is None:
        return set()
    groups = defaultdict(list)
    for entry in study.entries:
        groups[entry.baseline or entry].append(entry)
    winners = set()
    for baseline, group in groups.items():
        means = {entry: mean.value for entry in group if (mean := entry.estimate(metric))}
        if len(means) < 2:
            continue
        best = (max if higher_is_better(metric) else min)(means, key=means.__getitem__)
        rivals = [Question(best, other, metric, analysis.margin) for other in means if other is not best]
        if best is baseline:
            agrees = all(verdicts[question.against].verdict == "worse" for question in rivals)
        else:
            agrees = verdicts[best].verdict == "better"
        if agrees and all(comparison.verdict == "better" for comparison in answer(rivals, analysis.alpha)):
            winners.add(best)
    return winners


def _why(question: Question, difference: Estimate | None, alpha: float) -> str:
    unit = "processes" if question.metric in TIMES else "seeds"
    if difference is None:
        return "no finished pair"
    if difference.error is None:
        return "one process" if question.metric in TIMES else "one seed"
    if difference.error == 0:
        return "identical"
    needed = seeds_needed(difference, question.margin, alpha)
    return f"needs about {needed} {unit}" if needed else f"needs over {MOST_SEEDS} {unit}"
