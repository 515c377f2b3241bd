"""The first page: a sentence for each architecture, one table, one figure, and the facts by which to judge them."""

from dataclasses import replace

from harness.analysis.advice import next_steps, trust
from harness.analysis.answers import Answer
from harness.analysis.findings import Findings
from harness.analysis.ladder import size
from harness.analysis.reasons import Reason
from harness.analysis.sentences import amount, answer_sentence, reach
from harness.analysis.stats import Estimate
from harness.report.document import Block, Bullets, Item, Plot, ReportTable, has_content
from harness.report.parts import conditions
from harness.report.parts.featured import headline_rows, other_axes
from harness.report.parts.numbers import compact, measured, number
from harness.report.parts.tables import Items, against_item, table_of
from harness.report.parts.words import place_of, sentences, span
from harness.report.sections import claims, comparison, costs, gain, problems, sizes, verdicts
from harness.runs.table import Row, Study
from harness.store.format import CONFIRMATION

MOST_ROWS = 20
MOST_COST_ROWS = 28  # of a table that has no sentences above it
MOST_FACTS = 6  # of one list


def blocks(findings: Findings) -> list[Block]:
    """A study of the gain leads with that. One that trains nothing has only its table of counts or costs."""
    said, shown, claimed = Bullets(in_words(findings)), table(findings), claim_list(findings)
    if is_about_gain(findings):
        said.title = "The score"
        return [gain.depth_plot(findings.study), claimed, said, shown, *closing(findings)]
    return [said, shown, figure(findings), claimed, *closing(findings)]


def is_about_gain(findings: Findings) -> bool:
    return any(claim.metric == "gain_backward" for claim in findings.study.setup.claims)


def _asks_about_score(findings: Findings) -> bool:
    """A study of the gain does not, if its table leaves the verdict out."""
    columns = findings.study.setup.report.columns
    return not (is_about_gain(findings) and columns and "verdict" not in columns)


def in_words(findings: Findings) -> list[str]:
    if not _asks_about_score(findings):
        return []
    answers = sorted(findings.answers, key=lambda answer: place_of(answer.ladder.top))
    return _cut([answer_sentence(findings, answer) for answer in answers], MOST_ROWS)


def claim_list(findings: Findings) -> Bullets:
    few = len(findings.claims) <= 4
    return Bullets(claims.in_words(findings) if few else [claims.tally(findings.claims)], "Claims")


def closing(findings: Findings) -> list[Bullets]:
    facts, steps = (trust(findings), next_steps(findings)) if _asks_about_score(findings) else ([], [])
    facts += [conditions.caveats(findings.study), comparison.absent_columns(findings.study)]
    facts += _cut(problems.in_words(findings.study), MOST_FACTS)
    return [
        Bullets([fact for fact in facts if fact], "How far to trust it"),
        Bullets(steps, "To make it stronger", code=True),
    ]


def _cut(items: list[str], most: int) -> list[str]:
    if len(items) <= most:
        return items
    return [*items[: most - 1], f"The report's other pages have {len(items) - most + 1} more."]


def figure(findings: Findings) -> Plot:
    choices = [sizes.answer_plot(findings), verdicts.difference_plot(findings), costs.overhead_plot(findings.study)]
    return next(filter(has_content, choices), choices[0])


def table(findings: Findings) -> ReportTable:
    """The suite's own table, if it has shaped one and its rows are of one size."""
    report, rows = findings.study.setup.report, headline_rows(findings)
    is_shaped = bool(report.columns or report.caption) and len(rows) == len(findings.study.rows)
    if findings.score is None or is_shaped:
        whole = comparison.table(findings)
        if len(whole.rows) <= MOST_COST_ROWS:
            return whole
        rest = f"The report's other pages have {len(whole.rows) - MOST_COST_ROWS} more rows."
        return replace(whole, name="answer", rows=whole.rows[:MOST_COST_ROWS], caption=sentences(whole.caption, rest))
    if len(rows) > MOST_ROWS:
        rows = [row for row in rows if not row.is_baseline]
    return _headline_table(findings, rows[:MOST_ROWS], len(rows[MOST_ROWS:]))


def _headline_table(findings: Findings, rows: list[Row], left_out: int) -> ReportTable:
    study, answers = findings.study, {answer.ladder.top: answer for answer in findings.answers}
    saves = any(map(sizes.has_saving, findings.answers)) and not is_about_gain(findings)
    names = _metrics(findings, rows, saves)

    def items(row: Row) -> Items:
        found = {"Against": against_item(row, rows)}
        found |= {column: _brief(item) for column, item in comparison.row_items(findings, row, names).items()}
        found |= comparison.row_items(findings, row, ["difference", "verdict"])
        if row in answers:
            found["Verdict"] = _verdict(answers[row], found["Verdict"])
        if row in answers and saves and sizes.has_saving(answers[row]):
            found["Saving in FLOPs"] = measured(answers[row].saving)
            found["Saving in time"] = measured(answers[row].time_saving)
        if row in comparison.winners(findings):
            found["Verdict"] = replace(found["Verdict"], bold=True)
        return found

    compared = [findings.comparisons[row] for row in rows if row in findings.comparisons]
    caption = sentences(
        comparison.score_sentence(findings, rows, _where(findings, rows)),
        sizes.saving_sentence(rows) if saves else "",
        conditions.training(rows),
        conditions.fairness(study.rows),
        _brackets(study, [found.difference for found in compared if found.difference and found.shares]),
        "Within means not resolved, and gives the largest gap in the interval."
        if any(found.reason is Reason.FEW_DRAWS for found in compared)
        else "",
        "The average is over all sizes." if any(map(_differs_overall, answers.values())) else "",
        "A confirmation has fresh seeds, for the reference too." if CONFIRMATION in other_axes(findings) else "",
        comparison.bold_sentence(findings, rows),
        f"The report's other pages have {left_out} more rows." if left_out else "",
    )
    shown = table_of("answer", caption, [(row, items(row)) for row in rows], "train", keys=other_axes(findings))
    shown.narrow = True
    shown.headings |= {key: key.rpartition(".")[2] for key in other_axes(findings)}
    shown.headings |= comparison.headings(findings, names)
    return shown


def _brackets(study: Study, differences: list[Estimate]) -> str:
    if any(found.alpha / found.looks < study.setup.analysis.alpha for found in differences):
        return f"Brackets are {conditions.widened(study)}."
    return f"Brackets are {conditions.level(study)} intervals." if differences else ""


def _metrics(findings: Findings, rows: list[Row], saves: bool) -> list[str]:
    """Those that a paper's column has room for, beside the difference and the verdict."""
    score = [findings.score.metric] if findings.score else []
    if saves:
        return ["params"] if len({size(row) for row in rows}) > 1 else []
    if set(other_axes(findings)) - {CONFIRMATION}:
        return ["gain_backward"] if is_about_gain(findings) else score
    return ["params", "gain_backward" if is_about_gain(findings) else "step_ratio", *score]


def _brief(item: Item) -> Item:
    """Without its interval, which the comparison has."""
    if item.value is None or item.form != "decimal":
        return item
    return Item(compact(item.value, 3) if item.value >= 1000 else number(item.value), item.value, bold=item.bold)


def _verdict(answer: Answer, plain: Item) -> Item:
    """An open question shows what is known of it."""
    item = plain
    if answer.headline and answer.headline.reason is Reason.FEW_DRAWS:
        item = Item(f"within {reach(answer.headline)}", label=answer.verdict)
    if _differs_overall(answer) and not item.aside:
        item = replace(item, aside=f"({answer.overall} on average)")
    return item


def _differs_overall(answer: Answer) -> bool:
    return answer.overall in ("better", "worse") and answer.overall != answer.verdict


def _where(findings: Findings, rows: list[Row]) -> str:
    """The size and the budget, where the rows are the top of a ladder."""
    if len(rows) == len(findings.study.rows):
        return ""
    known = {size(row) for row in rows}
    top = known.pop() if len(known) == 1 else None
    budget = span(row.point.get("tokens_per_param") for row in rows)
    place = f" at {amount(top)} parameters" if top else " at the largest size"
    return place + (budget and f" and {budget} tokens per parameter")
