"""Every question about the rows that share a reference, under one error rate."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from harness.analysis.comparable import other_unit
from harness.analysis.differences import Noises, contrast, weighted
from harness.analysis.ladder import Ladder
from harness.analysis.noise import noises
from harness.analysis.savings import Cost, Saving, change_over_sizes, log_saving, multiplier
from harness.analysis.score import Score
from harness.analysis.stats import Estimate, Family, Noise
from harness.analysis.verdicts import Comparison, Question, Verdict, compare_all, in_family, p_clear
from harness.runs.table import Row

Trend = Literal["rises", "falls", "steady", "not resolved"]
Kind = Literal["headline", "side", "overall", "trend"]

# Of the error rate. However many side questions there are, they take no more than their share from the headlines.
SHARES: dict[Kind, float] = {"headline": 3, "side": 1, "overall": 1, "trend": 1}
STEADY = 0.15  # a saving is steady if it is shown to change by less than this, from the smallest size to the largest
SLIGHT = 0.05  # a smaller change is not called a rise or a fall


@dataclass(frozen=True)
class Answer:
    """What is known of one architecture."""

    ladder: Ladder
    headline: Comparison | None  # at the largest size and budget; None if the reference has no such row
    by_size: list[Comparison]  # at that budget, smallest first
    overall: Verdict
    saving: Estimate | None  # in FLOPs, at the largest size and budget
    time_saving: Estimate | None
    trend: Trend
    change: Estimate | None  # the factor by which the saving changes, from the smallest size to the largest

    @property
    def verdict(self) -> Verdict:
        return self.headline.verdict if self.headline else "no verdict"


@dataclass
class VerdictTable:
    reference: str  # the label that its rows are compared with
    answers: list[Answer] = field(default_factory=list)
    comparisons: dict[Row, Comparison] = field(default_factory=dict)
    savings: list[Saving] = field(default_factory=list)
    winners: set[Row] = field(default_factory=set)  # better than every other row at their point; the only ones in bold
    noises: dict[Row, Noise] = field(default_factory=dict)  # by which rows with one run were judged


class _Test(NamedTuple):
    kind: Kind
    estimate: Estimate | None
    margin: float | None


def verdict_tables(ladders: list[Ladder], score: Score) -> list[VerdictTable]:
    """One for each label that others are compared with, so that ablations of one row change no other's verdict."""
    rivals: dict[str, dict[Ladder, list[Ladder]]] = defaultdict(dict)
    for ladder in ladders:
        if ladder.reference and any(row.runs for row in ladder.rows):
            rivals[ladder.reference.arch].setdefault(ladder.reference, []).append(ladder)
    return [_table(VerdictTable(label), by_reference, score) for label, by_reference in rivals.items()]


def _table(table: VerdictTable, by_reference: dict[Ladder, list[Ladder]], score: Score) -> VerdictTable:
    sloped: dict[Row, Noise] = {}  # a mean gap and a trend are both read off each architecture's own line
    for reference, some in by_reference.items():
        table.noises |= noises(reference, some, score.metric)
        sloped |= noises(reference, some, score.metric, slopes=True)
    rivals = [ladder for some in by_reference.values() for ladder in some]

    tests: dict[tuple[Ladder, Row | Kind], _Test] = {}
    for ladder in rivals:
        for row in ladder.rows:
            if row.reference:
                difference = contrast(row, row.reference, score.metric, table.noises)
                kind: Kind = "headline" if row is ladder.top else "side"
                tests[ladder, row] = _Test(kind, difference, score.margin(row.reference))
        if overall := _mean_gap(ladder, score.metric, table.noises | sloped):
            tests[ladder, "overall"] = _Test("overall", overall, score.margin(ladder.top.reference or ladder.top))
        if change := _change(ladder, score.metric, table.noises, sloped):
            tests[ladder, "trend"] = _Test("trend", change, STEADY)

    counts = Counter(test.kind for test in tests.values())
    weights = {kind: share / (counts[kind] or 1) for kind, share in SHARES.items()}
    shared = list(tests.values()) or [_Test("headline", None, None)]
    family = Family([p_clear(test.estimate, test.margin) for test in shared], [weights[test.kind] for test in shared])
    levels = {kind: family.level(score.alpha, weight) for kind, weight in weights.items()}

    for (_, subject), (kind, difference, margin) in tests.items():
        if isinstance(subject, Row) and subject.reference:
            question = Question(subject, subject.reference, score.metric, margin)
            table.comparisons[subject] = in_family(question, difference, family, weights[kind])
    for ladder in rivals:
        table.savings += _savings(ladder, score.metric, table.noises, levels)
        across, trend = tests.get((ladder, "overall")), tests.get((ladder, "trend"))
        mean_gap = None
        if across and ladder.top in table.comparisons:
            question = table.comparisons[ladder.top].question
            mean_gap = in_family(question, across.estimate, family, weights["overall"])
        change = trend.estimate.at_level(levels["trend"]) if trend and trend.estimate else None
        table.answers.append(_answer(table, ladder, mean_gap, change))
    table.winners = _winners(table, score)
    return table


def _compared_sizes(ladder: Ladder, metric: str) -> list[Row]:
    """The rows at the headline's budget, one for each size, whose gaps are in one unit."""
    line, _ = ladder.curves(ladder.top)
    if ladder.sizes(line) < len(line):
        return [ladder.top] if ladder.top.reference else []
    ran = [row for row in line if row.reference and any(row.runs.values()) and any(row.reference.runs.values())]
    return [row for row in ran if not other_unit(row, ladder.top, metric)]


def _mean_gap(ladder: Ladder, metric: str, noise: Noises) -> Estimate | None:
    rows = _compared_sizes(ladder, metric)
    if len(rows) < 2:
        return None
    weights: dict[Row, float] = defaultdict(float)
    for row in rows:
        weights[row] += 1 / len(rows)
        weights[row.reference or row] -= 1 / len(rows)
    return weighted(weights, metric, noise, log=ladder.top.quantity(metric).scale == "log")


def _change(ladder: Ladder, metric: str, noise: Noises, trend_noise: Noises) -> Estimate | None:
    line, _ = ladder.curves(ladder.top)
    read = {row: log_saving(ladder, row, metric, Cost.FLOPS, noise) for row in line}
    change = change_over_sizes({row: found for row, found in read.items() if found}, metric)
    return change and multiplier(change, metric, Cost.FLOPS, trend_noise)


def _savings(ladder: Ladder, metric: str, noise: Noises, levels: dict[Kind, float]) -> list[Saving]:
    """Each has its interval at the level of the verdict beside it."""
    savings = []
    for row in ladder.rows:
        for cost in Cost:
            if found := log_saving(ladder, row, metric, cost, noise):
                level = levels["headline" if row is ladder.top else "side"]
                savings.append(Saving(ladder, row, cost, multiplier(found, metric, cost, noise).at_level(level)))
    return savings


def _answer(table: VerdictTable, ladder: Ladder, mean_gap: Comparison | None, change: Estimate | None) -> Answer:
    headline = table.comparisons.get(ladder.top)
    by_size = [table.comparisons[row] for row in _compared_sizes(ladder, headline.question.metric)] if headline else []
    at_top = {saving.cost: saving.multiplier for saving in table.savings if saving.row is ladder.top}
    overall = _overall(mean_gap, by_size)
    return Answer(
        ladder, headline, by_size, overall, at_top.get(Cost.FLOPS), at_top.get(Cost.TIME), _trend(change), change
    )


def _overall(mean_gap: Comparison | None, by_size: list[Comparison]) -> Verdict:
    """The verdict on the mean gap, unless some size has none or shows otherwise."""
    if len(by_size) == 1:
        return by_size[0].verdict
    if mean_gap is None or any(comparison.verdict == "no verdict" for comparison in by_size):
        return "no verdict"
    sides = {comparison.ahead for comparison in (mean_gap, *by_size)} - {None}
    if len(sides) > 1 or (sides and mean_gap.verdict == "equivalent"):
        return "no verdict"
    return mean_gap.verdict


def _trend(change: Estimate | None) -> Trend:
    if change is None:
        return "not resolved"
    if change.p_differs() < change.alpha and abs(change.center) > change.on_scale(SLIGHT):
        return "rises" if change.center > 0 else "falls"
    return "steady" if change.p_within(STEADY) < change.alpha else "not resolved"


def _winners(table: VerdictTable, score: Score) -> set[Row]:
    groups = defaultdict(list)
    for comparison in table.comparisons.values():
        if comparison.difference or comparison.doubt:
            groups[comparison.against].append(comparison)
    winners = set()
    for reference, group in groups.items():
        if all(comparison.verdict == "worse" for comparison in group):
            winners.add(reference)
        for best in (comparison.row for comparison in group if comparison.verdict == "better"):
            others = [comparison.row for comparison in group if comparison.row is not best]
            questions = [Question(best, other, score.metric, score.margin(reference)) for other in others]
            differences = [contrast(best, other, score.metric, table.noises) for other in others]
            if all(comparison.verdict == "better" for comparison in compare_all(questions, differences)):
                winners.add(best)
    return winners
