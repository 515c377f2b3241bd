"""Short sentences for captions, on how the numbers were obtained. Each is true of every row, or names the others."""

from collections import defaultdict

from harness.analysis.doubts import MATCHED
from harness.report.parts.words import arch_names, clauses, counted, listed, sentences, shown_name, span
from harness.runs.table import Row, Study
from harness.suite.claims import Claim

MUCH_OVERLAP = 0.1  # of the held-out text, also in training; from here a score is partly of memory
COST_SHAPE = {"width": "model", "depth": "model", "batch": "train", "context": "task"}


def level(study: Study) -> str:
    return f"{100 * (1 - study.setup.analysis.alpha):g}%"


def widened(study: Study) -> str:
    """Of differences and savings, whose intervals are at the level of their verdicts."""
    return f"{level(study)} intervals, widened for the number of comparisons"


def is_pretrained(row: Row) -> bool:
    return "pretrained" in row.variant.model


def is_external(row: Row) -> bool:
    """Built by the user's code or by Hugging Face's, and not from archbench's parts."""
    return any(key in row.variant.model for key in ("factory", "huggingface", "pretrained"))


def with_recipe(rows: list[Row]) -> list[Row]:
    """Those that were trained, and of which it is known how."""
    return [row for row in rows if row.runs and row.variant.train and not is_pretrained(row)]


def training(rows: list[Row]) -> str:
    """Seeds, steps and data; and the size and initialisation, if every row has such options."""
    trained = with_recipe(rows)
    if not trained:
        runs = span(len(row.finished) for row in rows if row.runs)
        return runs and f"{counted(runs, 'finished run')} in each row."
    data = listed((row.variant.data or {}).get("name") for row in trained)
    steps = counted(span(row.setting("train.steps") for row in trained), "step")
    parts = [counted(span(len(row.runs) for row in trained), "seed"), f"{steps} on {data}" if data else steps]
    for word, key in (("depth", "depth"), ("width", "width"), ("init", "init_std")):
        values = [row.setting(f"model.{key}") for row in trained]
        if None not in values and not any(key in row.variant.lacks for row in trained):
            parts.append(f"{word} {listed(values) if word == 'init' else span(values)}")
    pretrained = arch_names(filter(is_pretrained, rows))
    return ", ".join(parts) + (f"; not so for {pretrained}, which was not trained here." if pretrained else ".")


def fairness(rows: list[Row]) -> str:
    trained = with_recipe(rows)
    if not trained:
        return ""
    rivals = [row for row in trained if not row.is_baseline]
    tuned = [row.variant.tuned for row in trained if row.variant.tuned]
    matched = _matching(trained, rivals)
    if not tuned and _have_own_rates(trained):
        return clauses("Rates set for each row", matched or "unmatched") + "."
    if not tuned and not matched:
        return "Untuned and unmatched." if rivals else "Untuned."
    options = {key for choice in tuned for key in choice.setting} - {"train.lr"}
    tuning = "Tuned" if options else "Rates tuned"
    if _tuned_on_first_rung(trained):
        tuning += " at the smallest size"
    tuning += _except([row for row in trained if not row.variant.tuned])
    return clauses(tuning if tuned else "Untuned", matched or ("unmatched" if rivals else "")) + "."


def _have_own_rates(rows: list[Row]) -> bool:
    """Whether the suite gives some row other rates than the row that it is compared with."""
    pairs = [(row, row.reference) for row in rows if row.reference]
    return any(row.setting(key) != other.setting(key) for row, other in pairs for key in ("train.lr", "train.lr_scale"))


def _matching(trained: list[Row], rivals: list[Row]) -> str:
    """Quantities with the same exceptions share a clause. An ablation keeps the size of its parent."""
    alike = defaultdict(list)
    own = [row for row in rivals if not row.variant.like]
    for quantity in dict.fromkeys(match.quantity for row in trained for match in row.variant.matched):
        apart = [row for row in own if all(match.quantity != quantity for match in row.variant.matched)]
        alike[_except(apart)].append(MATCHED[quantity])
    return clauses(*(f"{listed(names)} matched{exceptions}" for exceptions, names in alike.items()))


def _tuned_on_first_rung(rows: list[Row]) -> bool:
    above = [row.variant.tuned for row in rows if row.point.get("rung")]
    return bool(above) and all(choice and choice.at.get("rung") == 0 for choice in above)


def _except(rows: list[Row]) -> str:
    return f", except for {arch_names(rows)}" if rows else ""


def cost_setting(row: Row, option: str) -> int | None:
    """Width, depth, batch, context or threads, where costs were measured."""
    variant = row.variant
    tables = (variant.cost_shape, variant.model, variant.task, variant.train if option == "batch" else {})
    return next((table[option] for table in tables if isinstance(table.get(option), int)), None) or None


def cost_shape(rows: list[Row]) -> str:
    spans = {key: span(cost_setting(row, key) for row in rows) for key in COST_SHAPE}
    shape = ", ".join(f"{key} {text}" for key, text in spans.items() if text) or "each model's own shape"
    apart = arch_names(row for row in rows if spans["width"] and cost_setting(row, "width") is None)
    return f"{shape}, except for the size of {apart}, which has no such options" if apart else shape


def other_shape(rows: list[Row]) -> str:
    """What tells the cost shape from the trained one, such as `width 768`; nothing if they are the same."""
    options = dict.fromkeys([*COST_SHAPE, *(key for row in rows for key in row.variant.cost_shape)])
    options.pop("threads", None)
    for option in options:
        trained = f"{COST_SHAPE.get(option, 'model')}.{option}"
        values = {row: row.variant.cost_shape.get(option) for row in rows if row.runs}
        if any(value and value != row.setting(trained) for row, value in values.items()):
            alike = len({str(value) for value in values.values()}) == 1
            return f"{option} {listed(values.values())}" if alike else "the cost shape"
    return ""


def machine_name(row: Row) -> str:
    return row.setup.machine.name if row.setup.machine else ""


def where_costed(rows: list[Row]) -> str:
    """The shape and the hardware."""
    machine, parts = rows[0].setup.machine, [machine_name(rows[0])]
    threads = span(cost_setting(row, "threads") for row in rows)
    if threads and machine and machine.device == "cpu":
        parts.append(counted(threads, "thread"))
    parts.append(listed(row.setting("train.precision") for row in rows))
    compiled = [bool(row.setting("train.compile")) for row in rows]
    if any(compiled):
        parts.append("compiled" if all(compiled) else "partly compiled")
    return f"at {cost_shape(rows)} ({', '.join(filter(None, parts))})"


def caveats(study: Study) -> str:
    """What a reader must know before trusting any row."""
    unchecked = arch_names(row for row in with_recipe(study.rows) if not row.variant.check_causal)
    left_out = clauses(
        *(f"{shown_name(study.setup, label)} (needs {need})" for label, need in study.setup.left_out.items())
    )
    shares = (share for row in study.rows for share in (row.variant.data or {}).get("overlap", {}).values())
    overlap = max(shares, default=0)
    return sentences(
        unchecked and f"Not checked for leaks of the future: {unchecked}.",
        left_out and f"Left out on this machine: {left_out}.",
        f"Up to {overlap:.0%} of a held-out split is also in the training text." if overlap >= MUCH_OVERLAP else "",
    )


def published(study: Study, metric: str) -> dict[float, Claim]:
    """The figures that the suite's claims quote for a metric's own value, each with the first claim to do so."""
    quoted: dict[float, Claim] = {}
    for claim in study.setup.claims:
        if claim.metric == metric and claim.published is not None and claim.against is None:
            quoted.setdefault(claim.published, claim)
    return quoted
