"""Published claims, put to the results."""

from dataclasses import dataclass
from typing import Literal

from harness.analysis.metrics import EXACT, TIMES, higher_is_better
from harness.analysis.stats import Estimate
from harness.analysis.study import Entry, Study, contrast
from harness.analysis.verdicts import Comparison, Question, answer, lost_seeds
from harness.suite.claims import Claim

Outcome = Literal["holds at this scale", "does not hold", "not resolved"]
HOLDS: Outcome = "holds at this scale"
FAILS: Outcome = "does not hold"
OPEN: Outcome = "not resolved"


@dataclass(frozen=True)
class Finding:
    claim: Claim
    outcome: Outcome
    reason: str = ""
    measured: Estimate | None = None
    entry: Entry | None = None
    against: Entry | None = None


def judge(study: Study, verdicts: dict[Entry, Comparison]) -> list[Finding]:
    """One finding for each claim, at each point of the sweep that its `where` admits."""
    cases: list[tuple[Claim, tuple[Entry, Entry | None] | None]] = []
    for claim in study.claims:
        cases += [(claim, pair) for pair in _pairs(study, claim)] or [(claim, None)]
    questions = {
        index: Question(pair[0], pair[1], claim.metric, claim.tolerance or _margin(study, claim))
        for index, (claim, pair) in enumerate(cases)
        if pair and pair[1] and claim.test in ("better", "equivalent")
    }
    answers = dict(zip(questions, answer(list(questions.values()), study.manifest.analysis.alpha), strict=True))
    # A question that the comparison table also asks gets the table's answer, so the two cannot disagree.
    tabled = {comparison.question: comparison for comparison in verdicts.values()}
    findings = []
    for index, (claim, pair) in enumerate(cases):
        if pair is None:
            findings.append(Finding(claim, OPEN, "not measured"))
        elif index in questions:
            findings.append(_paired(claim, tabled.get(questions[index], answers[index])))
        else:
            findings.append(_bounded(claim, *pair))
    return findings


def _margin(study: Study, claim: Claim) -> float | None:
    return study.manifest.analysis.margin if claim.metric == study.score else None


def _pairs(study: Study, claim: Claim) -> list[tuple[Entry, Entry | None]]:
    """The claim's entries. A cost is tested on each machine that measured it."""
    per_machine = claim.metric in TIMES or claim.metric.endswith("_bytes")
    pairs: list[tuple[Entry, Entry | None]] = []
    for entries in study.machines if per_machine else [study.entries]:
        ours = [entry for entry in entries if entry.arch == claim.arch and _admits(claim.where, entry)]
        theirs = [entry for entry in entries if entry.arch == claim.against and _admits(claim.where, entry)]
        for entry in ours:
            for other in theirs if claim.against else [None]:
                sides = [entry, other] if other else [entry]
                known = all(any(side.setting(key) is not None for side in sides) for key in claim.where)
                point = entry.variant.point
                if known and (not other or all(point.get(k, v) == v for k, v in other.variant.point.items())):
                    pairs.append((entry, other))
    return pairs


def _admits(where: dict[str, object], entry: Entry) -> bool:
    return all(entry.setting(key) in (None, value) for key, value in where.items())


def _paired(claim: Claim, comparison: Comparison) -> Finding:
    entry, against, _, margin = comparison.question
    difference, reason = comparison.difference, comparison.reason
    outcome = HOLDS if comparison.verdict == claim.test else OPEN if reason else FAILS
    if outcome == FAILS and claim.test == "equivalent" and difference and margin:
        # A real difference refutes equivalence only if all of its interval lies outside the margin.
        low, high = difference.interval or (0, 0)
        lowest, highest = (1 / (1 + margin), 1 + margin) if difference.log else (-margin, margin)
        if low <= highest and high >= lowest:
            outcome, reason = OPEN, "the interval crosses the margin"
    elif comparison.verdict == "equivalent" and claim.test == "better" and difference:
        # A small advantage is still one.
        favoured = (difference.center > 0) == higher_is_better(claim.metric)
        if favoured and comparison.p_adjusted < difference.alpha:
            outcome, reason = HOLDS, "by less than the margin"
        else:
            reason = "equivalent within the margin"
    elif reason == "identical":
        outcome, reason = FAILS, ""
    return Finding(claim, outcome, reason, difference, entry, against)


def _bounded(claim: Claim, entry: Entry, against: Entry | None) -> Finding:
    measured = contrast(entry, against, claim.metric, ratio=True) if against else entry.estimate(claim.metric)
    outcome, reason = _locate(claim, measured)
    ours, theirs = lost_seeds(entry, claim.metric), bool(against and lost_seeds(against, claim.metric))
    if ours or theirs:
        # Divergence bars any outcome that speaks well of the side that diverged.
        found_high = (claim.test == "above") == (outcome == HOLDS)
        praises = found_high == higher_is_better(claim.metric)
        if outcome == OPEN or claim.test == "near" or (ours if praises else theirs):
            outcome, reason = OPEN, "a seed diverged"
    if claim.metric in EXACT and ("flops" in claim.metric or claim.metric == "macs"):
        counts = [side.record("cost_count", "count") for side in (entry, against) if side]
        if any(count and count.details.get("uncounted") for count in counts):
            outcome, reason = OPEN, "the count is incomplete"
    return Finding(claim, outcome, reason, measured, entry, against)


def _locate(claim: Claim, measured: Estimate | None) -> tuple[Outcome, str]:
    if measured is None:
        return OPEN, "not measured"
    if measured.interval is None:
        return OPEN, "one process" if claim.metric in TIMES else "one seed"
    low, high = measured.interval
    if claim.test == "near":
        assert claim.published is not None and claim.tolerance is not None
        least, most = claim.published - claim.tolerance, claim.published + claim.tolerance
        holds, fails = least <= low and high <= most, high < least or low > most
    else:
        assert claim.threshold is not None
        if claim.test == "above":
            holds, fails = low > claim.threshold, high <= claim.threshold
        else:
            holds, fails = high < claim.threshold, low >= claim.threshold
    return (HOLDS, "") if holds else (FAILS, "") if fails else (OPEN, "the interval crosses the limit")
