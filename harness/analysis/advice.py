"""How far the findings can be trusted, and which keys of the suite would make them stronger."""

import shlex
from statistics import median

from harness.analysis.doubts import POOR_MATCH, is_chosen
from harness.analysis.findings import Findings
from harness.analysis.ladder import size
from harness.analysis.sentences import amount, duration, tries_sentence
from harness.analysis.verdicts import LEAST_BUDGET, Comparison, is_early

NOISE_SOURCES = {
    "given": "the noise that was given",
    "repeats": "the noise among the rows that have repeats",
    "scatter": "the noise that the table's own scatter shows",
}


def trust(findings: Findings) -> list[str]:
    """The few facts by which a reader judges the answers."""
    headlines = _headlines(findings)
    facts = []
    if early := [found.against for found in headlines if is_early(found.against, found.question.metric)]:
        budget = max(row.tokens_per_param or 0 for row in early)
        seen = f"These runs saw {budget:.2g}" if budget else "It was not recorded that these runs saw enough"
        facts.append(
            f"{seen} tokens per parameter. Under {LEAST_BUDGET}, a lead often goes to whichever model starts faster, "
            "so nothing is ranked."
        )
    for found in headlines:
        if found.row.variant.confirmation:
            facts.append(tries_sentence(findings.study, found.row))
    noises = [noise for table in findings.tables for noise in table.noises.values()]
    for source, words in NOISE_SOURCES.items():
        if deviations := [noise.deviation for noise in noises if noise.source == source]:
            facts.append(f"Rows with one run are judged by {words}: a deviation of about {median(deviations):.2g}.")
    if len({found.largest for found in findings.agreements}) == 1:
        counts = ", ".join(f"{a.agreeing} of {a.pairs} at {amount(size(a.smaller) or 0)}" for a in findings.agreements)
        largest = amount(size(findings.agreements[0].largest) or 0)
        facts.append(f"Pairs of rows that a smaller size orders as {largest} parameters do: {counts}.")
    return facts


def next_steps(findings: Findings) -> list[str]:
    """Only a suite has keys to change, and only rows that have a recipe can be tuned or matched."""
    headlines = [found for found in _headlines(findings) if found.row.variant.train]
    if not headlines:
        return []
    steps = []
    confirmed = {found.row.arch for found in headlines if found.row.variant.confirmation}
    for found in headlines:
        if (is_chosen(found.row) or is_chosen(found.against)) and found.row.arch not in confirmed:
            steps.append(f"`archbench confirm SUITE {shlex.quote(found.row.arch)}` judges it on fresh seeds.")
    ranking = [found for found in headlines if not is_early(found.against, found.question.metric)]
    if len(ranking) < len(headlines):
        steps.append("`[budget] tokens_per_param = 20` trains long enough to rank.")
    needing = [found for found in ranking if found.seeds_needed]
    if needing:
        steps.append(_more_seeds(findings, min(needing, key=lambda found: found.seeds_needed or 0)))
    elif any(len(found.row.runs) == 1 for found in headlines):
        steps.append("`seeds = [0, 1, 2]` shows the noise between runs.")
    if not any(found.row.variant.tuned for found in headlines):
        steps.append("`[tune] lr = [...]` gives each row its own best rate.")
    if any(map(_differs_in_size, headlines)) and not any(row.variant.matched for row in findings.study.rows):
        steps.append('`[match] size = "params"` gives every row the same number of parameters.')
    if all(ladder.sizes(ladder.rows) == 1 for ladder in findings.ladders):
        steps.append("Three `[[rung]]` tables show whether a gap lasts as models grow.")
    return steps


def _more_seeds(findings: Findings, found: Comparison) -> str:
    """Seeds that are added after a look at the result are a further look, which the error rate must allow for."""
    row, needed = found.row, found.seeds_needed
    cost = "" if found.hours_needed is None else f", in {duration(found.hours_needed)} more"
    effect = f"would settle {findings.study.name_of(row.arch)}{cost}."
    if row.variant.confirmation:
        return f"`archbench confirm SUITE {shlex.quote(row.arch)} --seeds {needed}` {effect}"
    if row.variant.most_seeds:
        return f"About {needed} seeds {effect} Raise `most_seeds` to allow them."
    advice = f"A list of about {needed} `seeds` {effect}"
    if len(row.runs) < 2:
        return advice
    looks = [*(seeds for seeds in row.setup.analysis.looks if seeds < len(row.runs)), len(row.runs), needed]
    return f"{advice} Set `[analysis] looks = {looks}` too, since you have seen this result."


def _headlines(findings: Findings) -> list[Comparison]:
    return [answer.headline for answer in findings.answers if answer.headline]


def _differs_in_size(found: Comparison) -> bool:
    ours, theirs = found.row.params, found.against.params
    return bool(ours and theirs and abs(ours / theirs - 1) > POOR_MATCH)
