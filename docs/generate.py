"""Fill in the generated parts of the README and the docs: `python -m docs.generate [--check]`.

A part stands between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is `keys`, or a file under reports/.
"""

import json
import re
import sys
from pathlib import Path

from pydantic import BaseModel

from harness.suite.claims import Analysis, Claim
from harness.suite.spec import Arch, Cost, Match, Slurm, Suite, Train, Tune

ROOT = Path(__file__).parents[1]
PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
TABLES: dict[str, type[BaseModel]] = {
    "Top level": Suite,
    "`[arch.LABEL]`": Arch,
    "`[train]`": Train,
    "`[cost]`": Cost,
    "`[match]`": Match,
    "`[tune]`": Tune,
    "`[analysis]`": Analysis,
    "`[[claim]]`": Claim,
    "`[slurm]`": Slurm,
}


def keys() -> str:
    lines = []
    for title, model in TABLES.items():
        lines += [f"### {title}", "", str(model.__doc__), "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in model.model_fields.items():
            if not field.description:
                continue  # a table, which has its own section
            default = "required" if field.is_required() else ""
            if not field.is_required() and field.default not in (None, "", (), {}):
                default = f"`{json.dumps(field.default)}`"
            choices = re.findall(r"'([\w-]+)'", str(field.annotation)) if "Literal" in str(field.annotation) else []
            among = f"One of {', '.join(f'`{choice}`' for choice in choices)}. " if choices else ""
            lines.append(f"| `{name}` | {default} | {among}{field.description} |")
        lines.append("")
    return "\n".join(lines)


def filled(part: re.Match[str]) -> str:
    body = keys() if part[2] == "keys" else (ROOT / "reports" / part[2]).read_text(encoding="utf-8")
    return f"{part[1]}\n{body.strip()}\n\n{part[3]}"


def main() -> None:
    outdated = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        old = page.read_text(encoding="utf-8")
        if (new := PART.sub(filled, old)) != old:
            outdated.append(page.name)
            if "--check" not in sys.argv:
                page.write_text(new, encoding="utf-8")
    if outdated and "--check" in sys.argv:
        sys.exit(f"out of date: {', '.join(outdated)}; run `nox -s report`")


if __name__ == "__main__":
    main()
