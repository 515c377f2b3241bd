"""The page that gathers every suite's claims, whatever their verdicts."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from harness.analysis.claims import FAILS, HOLDS, OPEN, judge
from harness.analysis.study import Study
from harness.analysis.verdicts import against_baseline
from harness.report import formats
from harness.report.comparison import claim_table
from harness.report.document import Document, Section
from harness.report.write import differences, save
from harness.store.folder import Results


def write_index(suites: Mapping[str, Results], folder: Path) -> Path:
    """Write README.md and index.html above the suites' folders, and return the path of the second."""
    save({name: text.encode() for name, text in _texts(suites).items()}, folder)
    return folder / "index.html"


def check_index(suites: Mapping[str, Results], folder: Path) -> list[str]:
    return differences(_texts(suites), folder)


def _texts(suites: Mapping[str, Results]) -> dict[str, str]:
    sections, outcomes = [], Counter[str]()
    for name in sorted(suites):
        study = Study(suites[name])
        findings = judge(study, against_baseline(study))
        outcomes.update(finding.outcome for finding in findings)
        about = study.manifest.title.rstrip(".") + "." + ("" if findings else " This suite tests no published claim.")
        sections.append(Section(name, [about, claim_table(study, findings)], quote(name, safe="")))
    description = (
        f"Every published claim that these suites test, with its verdict. Tests in all: {outcomes.total()}."
        f" Holding at the suite's scale: {outcomes[HOLDS]}. Not holding: {outcomes[FAILS]}."
        f" Not resolved: {outcomes[OPEN]}. A result at a small scale neither confirms nor refutes one at a large scale."
    )
    document = Document("index", "Reports", description, [], sections)
    return {"README.md": formats.markdown(document), "index.html": formats.html(document, {})}
