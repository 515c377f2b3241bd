"""The methods section, from which the runs can be repeated, and its references."""

from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files

from harness.analysis.advice import NOISE_SOURCES
from harness.analysis.answers import SHARES, SLIGHT, STEADY
from harness.analysis.doubts import MATCHED
from harness.analysis.findings import Findings
from harness.analysis.sentences import tries_sentence
from harness.analysis.verdicts import LEAST_BUDGET, is_early
from harness.report.document import Block, Item, ReportTable
from harness.report.parts import conditions, settings
from harness.report.parts.featured import featured
from harness.report.parts.numbers import count
from harness.report.parts.tables import table_of
from harness.report.parts.words import (
    arch_name,
    arch_names,
    baseline_name,
    counted,
    in_order,
    in_prose,
    listed,
    reference_name,
    sentences,
    shown_name,
    span,
)
from harness.report.render import escape
from harness.runs.table import Row, Study, describe, show
from harness.store.format import Json

TECHNIQUES = {
    ("parametrization", "mup"): "yang2022",
    ("parametrization", "completep"): "dey2025",
    ("canon", "true"): "allenzhu2025",
    ("canon_b", "true"): "allenzhu2025",
    ("canon_d", "true"): "allenzhu2025",
    ("value_residual", "true"): "zhou2024",
    ("output_gate", "true"): "qiu2025",
}


def blocks(findings: Findings) -> list[Block]:
    return [*paragraphs(findings), _group_table(findings.study)]


def paragraphs(findings: Findings, *, tex: bool = False) -> list[str]:
    """As plain text, or as LaTeX with citations."""
    study = findings.study
    text: Callable[[str], str] = escape.latex if tex else str
    names = [
        text(shown_name(study.setup, arch)) + (f"~\\cite{{{','.join(keys)}}}" if tex and keys else "")
        for arch, keys in _citations(study).items()
    ]
    first = sentences(f"We compared {listed(names, len(names))}", text(_tools(study)))
    rest = [_data(study), _training(study), _statistics(findings), _savings(findings), _costs(study)]
    rest.append(conditions.caveats(study))
    return [sentences(f"{first}.", text(settings.models(study))), *(text(paragraph) for paragraph in rest if paragraph)]


def references(study: Study) -> str:
    cited = {key for keys in _citations(study).values() for key in keys}
    return "\n".join(f"{entry}\n" for key, entry in _library().items() if key in cited)


def _library() -> dict[str, str]:
    entries = (files("harness.report") / "references.bib").read_text("utf-8").strip().split("\n\n")
    return {entry[entry.index("{") + 1 : entry.index(",")]: entry for entry in entries}


def _citations(study: Study) -> dict[str, list[str]]:
    """Each architecture's keys in the bibliography."""
    library, cited = _library(), defaultdict[str, list[str]](list)
    for row in in_order(study.rows):
        used = [key for (option, value), key in TECHNIQUES.items() if show(row.variant.model.get(option)) == value]
        keys = dict.fromkeys([*cited[row.arch], *row.variant.cite, *used])
        cited[row.arch] = [key for key in keys if key in library]
    return cited


def _tools(study: Study) -> str:
    records = [record for row in study.rows for _, record in row.cells if record]
    tools = []
    for key, name in (("archbench", "archbench"), ("torch", "PyTorch")):
        versions = listed(sorted({record.provenance.versions.get(key, "") for record in records} - {""}))
        if versions:
            tools.append(f"{name} {versions}")
    return f"with {listed(tools)}" if tools else ""


def _data(study: Study) -> str:
    rows = [row for row in study.rows if row.variant.task]
    users = defaultdict(list)
    for row in rows:
        users[_dataset(row.variant.data or {})].append(row)
    sets = [
        f"For {arch_names(some)}, the {text}" if len(users) > 1 else f"The {text}"
        for text, some in users.items()
        if text
    ]
    return sentences(settings.in_words("The task had", rows, settings.task_options), *sets)


def _dataset(data: Json) -> str:
    if "name" not in data:
        return ""
    parts = [
        f"version {data['version']}" if data.get("version") else "",
        f"tokenizer {data['tokenizer']['name']}" if data.get("tokenizer") else "",
        *(f"{value:,} {key.replace('_', ' ')}" for key, value in data.items() if type(value) is int),
    ]
    details = ", ".join(filter(None, parts))
    splits = [f"{split} from {listed(names)}" for split, names in data.get("files", {}).items() if names]
    shares = [f"{share:.1%} of {split}" for split, share in data.get("overlap", {}).items() if share >= 0.001]
    return sentences(
        f"data was {data['name']}" + (f" ({details})." if details else "."),
        f"The splits were {'; '.join(splits)}." if splits else "",
        f"Of the held-out text, {listed(shares)} is also in the training split." if shares else "",
    )


def _training(study: Study) -> str:
    trained = conditions.with_recipe(study.rows)
    if not trained:
        return ""
    seeds = sorted({seed for row in trained for seed in row.runs})
    records = [record for row in trained for cell, record in row.cells if record and cell.role == "train"]
    hardware = listed(record.provenance.machine.name for record in records)
    budgets = listed(row.point.get("tokens_per_param") for row in trained)
    read = span(float(f"{row.tokens_per_param:.2g}") for row in trained if row.tokens_per_param)
    diverged = sum(len(row.runs_that("diverged")) for row in trained)
    return sentences(
        settings.in_words("Training used", trained, settings.train_options),
        f"The {'seed was' if len(seeds) == 1 else 'seeds were'} {listed(seeds, 40)}{hardware and f', on {hardware}'}.",
        budgets and f"The budgets were {budgets} tokens per parameter of the baseline.",
        "" if budgets else read and f"It read {read} tokens per parameter.",
        f"Of {sum(len(row.runs) for row in trained)} runs, {diverged} diverged." if diverged else "",
        _tuning(trained),
        _matching(study, trained),
    )


def _tuning(rows: list[Row]) -> str:
    choices = [row.variant.tuned for row in rows if row.variant.tuned]
    if not choices:
        return "Nothing was tuned."
    options = listed((key for choice in choices for key in choice.setting), 16) or "train.lr"
    tried = span(len(choice.trials or choice.rates) or None for choice in choices)
    seeds = listed(sorted({cell.seed or 0 for row in rows for cell, _ in row.cells if cell.role == "tune"}))
    carried = listed(describe(dict(sorted(choice.at.items()))) for choice in choices if choice.at)
    untuned = arch_names(row for row in rows if not row.variant.tuned)
    return sentences(
        f"Tuning chose {options} for each architecture by final validation loss, from {counted(tried, 'trial')}"
        + (f" on tuning seeds ({seeds}) that are not among those reported." if seeds else "."),
        carried and f"The choice made at {carried} was carried to the other points.",
        untuned and f"Not tuned: {untuned}.",
    )


def _matching(study: Study, rows: list[Row]) -> str:
    matches = [match for row in rows for match in row.variant.matched if match.target]
    if not matches:
        return "No size or budget was matched." if any(row.reference for row in rows) else ""
    final = [match for row in rows for match in row.variant.final_matches if match.target]
    return (
        f"Matching solved {listed(match.option for match in matches)} for the"
        f" {listed(MATCHED[match.quantity] for match in matches)} of {baseline_name(study)}, to within"
        f" {max(abs(match.achieved / match.target - 1) for match in final):.1%}."
    )


def _statistics(findings: Findings) -> str:
    study, score, analysis = findings.study, findings.score, findings.study.setup.analysis
    tested = [
        found.difference for found in findings.comparisons.values() if found.difference and found.difference.error
    ]
    if score is None or not findings.comparisons:
        return ""
    if not tested:
        return "The runs give no estimate of their noise, so no difference is resolved."
    pairings = {difference.paired for difference in tested}
    sources = {noise.source for table in findings.tables for noise in table.noises.values()}
    several = any(len(ladder.rows) > 1 for ladder in findings.ladders)
    early = any(is_early(found.against, score.metric) for found in findings.comparisons.values())
    return sentences(
        f"A difference is between the means of {in_prose(study, score.metric)} over all finished runs of a row and of"
        f" {reference_name(findings.comparisons)}, with a Student's t interval.",
        "Runs with the same seed are paired, by clustering the variance by seed." if True in pairings else "",
        "Runs without shared seeds are independent, with Satterthwaite's degrees of freedom."
        if False in pairings
        else "",
        f"A row with one run is judged by {listed(NOISE_SOURCES[s] for s in sorted(sources))}." if sources else "",
        f"The rows that share a reference share one error rate of {analysis.alpha:g}, by Holm's step-down.",
        f"The verdicts at the largest size and budget have {SHARES['headline']:g} parts in {sum(SHARES.values()):g} of"
        " it; the other sizes, the mean over sizes and the trends have the rest."
        if several
        else "",
        f"Each interval is at its verdict's own level, which is at least {conditions.level(study)}.",
        f"A difference shown to lie within ±{analysis.margin:g} counts as equivalent." if analysis.margin else "",
        "The tokenizers differ, so losses and the margin are converted to bits per byte." if score.in_bits else "",
        f"Under {LEAST_BUDGET} tokens per parameter, a row is only said to be ahead or behind early." if early else "",
        _interim_analyses(study),
        _tries(findings),
    )


def _tries(findings: Findings) -> str:
    study = findings.study
    rows = [row for row in study.rows if row.variant.tries > 1 or row.variant.confirmations]
    by_arch = {row.arch: row for row in sorted(rows, key=lambda row: bool(row.variant.confirmation and row.reference))}
    if not by_arch:
        return ""
    return sentences(
        *(tries_sentence(study, row) for row in by_arch.values()),
        "Versions were chosen by validation loss, and no row is called better on the seeds that chose it.",
        "A row's k-th confirmation is tested at 2/(k(k+1)) of the level.",
    )


def _interim_analyses(study: Study) -> str:
    analysis = study.setup.analysis
    if not analysis.looks:
        return ""
    wide = f", or its interval reached beyond ±{100 * analysis.within:g}% of the score" if analysis.within else ""
    limits = listed(_seed_limits(study))
    return sentences(
        f"Interim analyses came after {listed(analysis.looks)} seeds, and seeds were added only where a verdict was"
        f" open{wide}.",
        limits and f"They were limited to {limits}.",
        "Each analysis has an equal share of the level, so the intervals are wider, and stay valid under this rule.",
    )


def _seed_limits(study: Study) -> list[str]:
    """The most seeds of each rung and each architecture that may not use all the suite's."""
    most: dict[str, list[int]] = defaultdict(list)
    for row in study.rows:
        seeds = row.variant.most_seeds or len(study.setup.seeds)
        if "rung" in row.point:
            most[f"at rung {row.point['rung']}"].append(seeds)
        most[f"for {arch_name(row)}"].append(seeds)
    return [f"{max(seeds)} {where}" for where, seeds in most.items() if max(seeds) < len(study.setup.seeds)]


def _savings(findings: Findings) -> str:
    if not findings.savings:
        return ""
    return sentences(
        "A saving is the compute that the reference needs for a row's loss, over the row's own. It is read between the"
        " two measured curves of log loss against log compute, never beyond them. Its interval carries the noise of"
        " the losses and of any timings, and is widened for the curves' bend.",
        "A trend is the change of the saving from the smallest size to the largest, along a weighted least-squares line"
        f" of its logarithm over the log size. It rises or falls if the change is resolved and over {SLIGHT:.0%}, and"
        f" is steady if it is shown to be under {STEADY:.0%}."
        if any(answer.change for answer in findings.answers)
        else "",
    )


def _costs(study: Study) -> str:
    found = []
    if study.has("flops_forward"):
        found.append("FLOPs count matrix products, convolutions and attention (unmasked), at 2 per multiply-add.")
    for rows in study.machines:
        costed = [row for row in rows if row.record("cost")]
        if not costed:
            continue
        processes = span(len(row.timings["step_ms"]) for row in costed if "step_ms" in row.timings)
        fresh = counted(processes, "fresh process", "fresh processes")
        timed = processes and f", each timing in {fresh}, interleaved with the baseline"
        others = {key for row in costed for key in row.variant.cost_shape} - {*conditions.COST_SHAPE, "threads"}
        also = listed(f"{key} {listed(row.variant.cost_shape.get(key) for row in costed)}" for key in sorted(others))
        found.append(f"Costs were measured {conditions.where_costed(costed)}{also and f', with {also}'}{timed}.")
    if study.has("gain_backward"):
        found.append("Gains are of the skip path's composite map: per token, averaged over tokens, at the worst depth.")
    return sentences(*found)


def _group_table(study: Study) -> ReportTable:
    lines = []
    for row in conditions.with_recipe(featured(study)):
        for group in row.variant.groups:
            items = {
                "Optimiser": Item(group.optimizer),
                "Rate factor": Item(span([group.lr_scale]), group.lr_scale),
                "Weight decay": Item(span([group.weight_decay]), group.weight_decay),
                "Parameters": count(group.params, whole=True),
                "Names": Item(listed(group.names, 12)),
            }
            lines.append((row, items))
    table = table_of("groups", "The parameters that the optimiser treats alike; * stands for an index.", lines)
    table.prose, table.folded = ("Names",), "Parameter groups"
    return table
