"""A suite's folder of report files: writing it, and checking that it follows from the results."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

from harness.analysis.study import Study
from harness.report import formats, paper
from harness.report.build import build
from harness.report.document import Document
from harness.store.folder import Results, atomic

LISTING = ".archbench-files"  # what the last report wrote, which is all that the next one may remove
_OWN_NAME = re.compile(r"((tables|figures)/)?\w[\w.-]*")
_IMAGE_BYTES = re.compile(r'(?<=src="data:image/png;base64,)[A-Za-z0-9+/=]*')


def write_report(results: Results, folder: Path) -> Path:
    """Write every form of the report, and return the path of its HTML page."""
    from harness.report.draw import draw  # slow to import, and a check does without it

    study = Study(results)
    document = build(study)
    drawn = {figure.name: draw(figure, document.archs) for figure in document.figures}
    texts = _texts(study, document, {name: png for name, (png, _) in drawn.items()})
    files = {
        f"figures/{name}.{kind}": data
        for name, both in drawn.items()
        for kind, data in zip(("png", "pdf"), both, strict=True)
    }
    files |= {name: text.encode() for name, text in texts.items()}
    for name in _outdated(folder, texts):
        (folder / name).unlink()
    save(files, folder)
    return folder / "index.html"


def check_report(results: Results, folder: Path) -> list[str]:
    """What differs from the report that the results give. Images must exist, but their bytes vary between machines."""
    study = Study(results)
    document = build(study)
    texts = _texts(study, document, {})
    missing = [f"{folder / name} is missing" for name in _images(document) if not (folder / name).is_file()]
    outdated = [f"{folder / name} is left from another report" for name in _outdated(folder, texts)]
    return differences(texts, folder) + missing + outdated


def save(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != data:
            with atomic(path) as file:
                file.write(data)


def differences(texts: Mapping[str, str], folder: Path) -> list[str]:
    found = []
    for name, expected in texts.items():
        path = folder / name
        if not path.is_file():
            found.append(f"{path} is missing")
            continue
        actual = _IMAGE_BYTES.sub("", path.read_text("utf-8", errors="replace"))
        lines = enumerate(zip_longest(actual.splitlines(), expected.splitlines()), 1)
        if line := next((number for number, (ours, theirs) in lines if ours != theirs), None):
            found.append(f"{path} differs from line {line}")
    return found


def _texts(study: Study, document: Document, images: Mapping[str, bytes]) -> dict[str, str]:
    texts = {
        "index.html": formats.html(document, images),
        "README.md": formats.markdown(document),
        "numbers.tex": paper.macros(document),
        "methods.tex": paper.methods(study, tex=True) + "\n",
        "references.bib": paper.references(study),
    }
    for table in document.tables:
        texts[f"tables/{table.name}.tex"] = formats.latex_table(table, document.suite)
        texts[f"tables/{table.name}.csv"] = formats.table_csv(table)
        if table.name in ("comparison", "claims"):
            texts[f"tables/{table.name}.md"] = formats.markdown_table(table)
    for figure in document.figures:
        texts[f"figures/{figure.name}.tex"] = formats.latex_figure(figure, document.suite)
        texts[f"figures/{figure.name}.csv"] = formats.figure_csv(figure)
    return texts | {LISTING: "".join(f"{name}\n" for name in sorted([*texts, *_images(document)]))}


def _images(document: Document) -> list[str]:
    return [f"figures/{figure.name}.{kind}" for figure in document.figures for kind in ("png", "pdf")]


def _outdated(folder: Path, texts: Mapping[str, str]) -> list[str]:
    listing = folder / LISTING
    before = listing.read_text("utf-8", errors="replace").splitlines() if listing.is_file() else []
    gone = set(before) - set(texts[LISTING].splitlines())
    return sorted(name for name in gone if _OWN_NAME.fullmatch(name) and (folder / name).is_file())
