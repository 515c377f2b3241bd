"""The findings in plain words, as every output gives them."""

import math

from harness.analysis.answers import Answer
from harness.analysis.breakdown import Slice, holds_most
from harness.analysis.claims import TestedClaim
from harness.analysis.findings import Findings
from harness.analysis.ladder import size
from harness.analysis.reasons import Reason
from harness.analysis.stats import MOST_SEEDS
from harness.analysis.verdicts import EARLY, Comparison
from harness.analysis.versions import Try
from harness.runs.table import Draw, Row, Study, describe

# By whether the row is ahead at the smallest size and at the largest; None is not resolved.
CROSSINGS: dict[tuple[bool | None, bool | None], str] = {
    (True, False): "leads in small models and falls behind",
    (False, True): "is behind in small models and overtakes",
}


def answer_sentence(findings: Findings, answer: Answer) -> str:
    """What is known of one architecture, and why where that was measured."""
    ladder, headline = answer.ladder, answer.headline
    name = findings.study.name_of(ladder.arch) + (f" ({describe(ladder.point)})" if ladder.point else "")
    if headline is None:
        saving = f" Read between the curves, its saving is {answer.saving.value:.2f}." if answer.saving else ""
        return f"{name} has no verdict: {Reason.NO_PARTNER}.{saving}"
    state = _state(headline, findings.study.name_of(headline.against.arch))
    if headline.verdict in ("better", "worse") and answer.saving:
        state += f", which needs {answer.saving.value:.2f} times its FLOPs for the same loss"
    course, params = _course(answer), size(headline.row)
    at_size = f"at {amount(params)} parameters" if params else "at the largest size"
    if headline.reason is Reason.FEW_DRAWS and course.startswith(f"is {answer.overall}"):
        opening = f"{name} {course}; {at_size} alone, it {state}."
    elif course:
        opening = f"{name} {course}: {at_size} it {state}."
    else:
        opening = f"{name} {state}." if ladder.sizes(ladder.rows) == 1 else f"{capital(at_size)}, {name} {state}."
    rest = (slice_sentence(findings, headline.row), _transition(findings, headline))
    return " ".join(filter(None, (opening, *rest)))


def _course(answer: Answer) -> str:
    """How the gap goes over the sizes."""
    if len(answer.by_size) < 2 or answer.verdict in EARLY:
        return ""
    first, last = answer.by_size[0].ahead, answer.by_size[-1].ahead
    if (first, last) in CROSSINGS:
        return CROSSINGS[first, last]
    if last is None and first is True and answer.trend == "falls":
        return "leads in small models, and its lead fades"
    if last is None and first is False and answer.trend == "rises":
        return "is behind in small models, and catches up"
    moves = {"rises": "rises", "falls": "falls", "steady": "is steady"}.get(answer.trend)
    if answer.overall in ("better", "worse"):
        return f"is {answer.overall} on average over sizes" + (f", and its saving {moves}" if moves else "")
    if moves:
        return f"has a saving that {moves}" + ("" if answer.trend == "steady" else " with size")
    if first is not None and last is None:
        return "leads in small models" if first else "is behind in small models"
    return ""


def _state(found: Comparison, reference: str) -> str:
    """The predicate of a sentence about the row."""
    if found.verdict == "no verdict":
        return f"has no verdict against {reference} ({why(found)})"
    if found.difference is None or found.difference.interval is None:
        return f"cannot yet be told from {reference} ({why(found)})"
    if found.ahead is None:
        return f"is within {reach(found)} of {reference}" + (" either way" if found.reason else f", so {found.verdict}")
    gap = _gap(found, found.difference.value)
    if found.verdict in EARLY:
        return f"is {gap} {'ahead of' if found.ahead else 'behind'} {reference} early, in runs too short to rank"
    return f"is {gap} {found.verdict} than {reference}"


def _gap(found: Comparison, difference: float, *, at_least: bool = False) -> str:
    """A loss or a ratio moves in per cent; any other score in its own unit, where a share would be misread."""
    is_ratio = found.difference is not None and found.difference.log
    share = found.share(difference) if is_ratio or found.row.quantity(found.question.metric).better == "lower" else None
    value = abs(difference if share is None else 100 * share)
    if at_least and value:
        unit = 10.0 ** (math.floor(math.log10(value)) - 1)
        value = math.ceil(value / unit - 1e-9) * unit
    return _two_digits(value) + ("" if share is None else "%")


def _two_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def reach(found: Comparison) -> str:
    """The largest difference, in either direction, that the interval allows."""
    assert found.difference and found.difference.interval
    none = 1 if found.difference.log else 0
    return _gap(found, max(found.difference.interval, key=lambda end: abs(end - none)), at_least=True)


def why(found: Comparison | TestedClaim) -> str:
    """Why it has no answer, with what is known and what settling it would cost; "" if it has one."""
    if found.reason is not Reason.FEW_DRAWS:
        return found.doubt or (found.reason.value if found.reason else "")
    if isinstance(found, TestedClaim):
        return _needs(found.row, found.metric, found.seeds_needed)
    hours = found.hours_needed
    cost = "" if hours is None else f", or {duration(hours)} more"
    return f"within {reach(found)} either way; {_needs(found.row, found.question.metric, found.seeds_needed)}{cost}"


def _needs(row: Row | None, metric: str, count: int | None) -> str:
    unit = "processes" if row and row.draws.get(metric) is Draw.PROCESS else "seeds"
    return f"needs about {count} {unit}" if count else f"needs over {MOST_SEEDS:,} {unit}"


def slice_sentence(findings: Findings, row: Row) -> str:
    """How much of a difference that is shown lies on the tokens that repeat something; "" without slices."""
    whole, parts = findings.comparisons.get(row), findings.slices.get(row, {})
    if whole is None or whole.ahead is None or not {"repeat", "new"} <= parts.keys():
        return ""
    repeat, new = parts["repeat"], parts["new"]
    gap, few = "lead" if whole.ahead else "deficit", f"which are {repeat.share:.0%} of the tokens"
    if holds_most(repeat, new):
        return f"Most of its {gap} is on repeats, {few}."
    if repeat.comparison.ahead != whole.ahead:
        said = []
        if holds_most(new, repeat):
            said.append(f"Most of its {gap} is on the {new.share:.0%} of tokens that repeat nothing.")
        if repeat.comparison.ahead is not None:
            said.append(f"On repeats, {few}, it is {'ahead' if repeat.comparison.ahead else 'behind'}.")
        return " ".join(said)
    total = _part(repeat) + _part(new)
    share = _part(repeat) / total if total else 0
    return (
        f"Repeats, {few}, hold {share:.0%} of its {gap}." if 0 < share <= 1 else f"Its {gap} shows on repeats, {few}."
    )


def _part(piece: Slice) -> float:
    return piece.contribution.center if piece.contribution else 0


def _transition(findings: Findings, headline: Comparison) -> str:
    for side in (headline.row, headline.against):
        found = findings.drops.get(side)
        if found and found.waiting:
            whose = "its" if side is headline.row else f"{findings.study.name_of(side.arch)}'s"
            count = f"{len(side.finished) - len(found.waiting)} of {whose} {len(side.finished)} seeds"
            return f"The budget ends inside a transition: only {count} have had a sudden drop."
    return ""


def try_sentence(tried: Try) -> str:
    found, best = tried.difference, tried.best_before
    if found is None or best is None:
        return f"version {tried.number} ({tried.status}): {tried.decision}"
    interval = " [{:+.4f}, {:+.4f}]".format(*found.interval) if found.interval else ""
    return (
        f"version {tried.number} differs from version {best.number} by {found.value:+.4f}{interval} in validation "
        f"loss, over {found.n} seed{'s' * (found.n != 1)}: {tried.decision}"
    )


def tries_sentence(study: Study, row: Row) -> str:
    """How many versions and confirmations stand behind a row."""
    variant = row.variant
    tries = f"{variant.tries} version{'s' * (variant.tries != 1)}"
    confirmations = f"{variant.confirmations} confirmation{'s' * (variant.confirmations != 1)}"
    fresh = f" Its verdict is from {len(row.runs)} seeds that no version had used." if variant.confirmation else ""
    return f"{study.name_of(row.arch)} has had {tries} and {confirmations}.{fresh}"


def amount(count: float) -> str:
    """Such as 464k or 1.2B."""
    for unit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.{2 if count < 9.95 * unit else 3}g}{suffix}"
    return f"{count:.0f}"


def duration(hours: float) -> str:
    if hours >= 0.1:
        number = _two_digits(hours)
        return "1 hour" if number == "1" else f"{number} hours"
    return "under 0.1 hours"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
