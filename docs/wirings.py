"""The ladder's wirings beside those of a larger public study, as changes of the residual's loss."""

from pathlib import Path
from typing import Any

import harness
from harness.report.parts.numbers import MINUS

# Final losses from results/scaling_gpu/scaling.json of wdlctc/hyper-connection-factory, at cb51c55.
PUBLISHED_SIZES = ("38M", "85M", "304M", "1.2B")
PUBLISHED_RESIDUAL = (3.4439, 3.1993, 2.8405, 2.4751)
PUBLISHED = {
    "hc": (3.3740, 3.1536, 2.8045, None),
    "mhc-added": (3.3818, 3.1498, 2.8009, 2.4463),
    "muddformer": (3.3324, 3.1295, 2.7696, 2.4146),  # the last two with the norms for deep stacks
}
NAMES = {"hc": "HC", "mhc-added": "mHC, unmatched", "muddformer": "MUDDFormer"}
TOKENS_PER_PARAM = 20  # in both studies


def table() -> str:
    found = harness.findings("ladder", Path(__file__).parents[1] / "results")
    means, verdicts = (
        {(each["arch"], each["rung"]): each for each in found[key] if each["tokens_per_param"] == TOKENS_PER_PARAM}
        for key in ("means", "verdicts")
    )
    residuals = [mean for (arch, _), mean in means.items() if arch == "transformer"]
    sizes = [f"Ours, {residual['params'] / 1000:.0f}k" for residual in residuals]
    sizes += [f"Published, {size}" for size in PUBLISHED_SIZES]
    lines = [["Wiring", *sizes], [":--", *["--:"] * len(sizes)]]
    for arch, losses in PUBLISHED.items():
        line = [NAMES[arch]]
        for residual in residuals:
            line.append(ours(verdicts[arch, residual["rung"]], residual["mean"]))
        for loss, plain in zip(losses, PUBLISHED_RESIDUAL, strict=True):
            line.append("" if loss is None else percent(loss / plain - 1))
        lines.append(line)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def ours(verdict: dict[str, Any], residual: float) -> str:
    if verdict["verdict"] == "no verdict":
        return str(verdict["reason"])
    change = percent(verdict["difference"] / residual)
    return change if verdict["verdict"] in ("better", "worse") else f"({change})"


def percent(share: float) -> str:
    return f"{share:+.1%}".replace("-", MINUS)
