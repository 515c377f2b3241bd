from pathlib import Path

import numpy as np
import pytest

import harness
from harness.store.folder import Folder

MODEL = """
import functools, random, numpy, torch
from sizes import HIDDEN
@functools.cache
def table():
    return torch.ones(1)
class Mine(torch.nn.Sequential):
    def forward(self, ids):
        return super().forward(ids) * self.scale * self.table * (1 + self.training * random.random())
def build(vocab):
    model = Mine(torch.nn.Embedding(vocab, HIDDEN), torch.nn.Linear(HIDDEN, vocab, bias=False))
    model.table, model.scale = table(), float(torch.ones(()).numpy()) + numpy.random.rand()
    return model
"""


@pytest.fixture
def write(tiny):
    def suite(hidden, folder=".", **changes):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "mine.py").write_text(MODEL)
        Path(folder, "sizes.py").write_text(f"HIDDEN = {hidden}")
        return tiny(arch={"mine": {"factory": f"{folder}/mine.py:build"}}, **changes) | {"model": {}}

    return suite


def values(suite, metric, **options):
    table = harness.run(suite, reports=None, device="cpu", **options)
    return table[table.metric == metric].value.tolist()


def test_each_suite_gets_its_own_neighbours(write):
    assert values(write(2, "a", metrics=["params"]), "params") == [2 * 256 * 2]
    assert values(write(30, "b", metrics=["params"]), "params") == [2 * 256 * 30]


def test_pythons_and_numpys_generators_follow_the_seed(write):
    first, second = (values(write(2), "train_loss", results=folder) for folder in "xy")
    assert len(first) == 6
    assert first == second


def test_a_typo_does_not_cost_a_finished_record(write):
    def record():
        (found,) = Folder(Path("results/suite")).results().records.values()
        return found

    values(write(2), "test_loss")
    finished = record()
    values(write("'two'"), "test_loss")
    assert record().status == "failed"
    values(write(2), "test_loss")
    assert record() == finished


def test_an_edit_during_a_run_is_not_stored_under_the_old_fingerprint(write):
    suite = write(2, seeds=[0, 1])
    Path("mine.py").write_text(
        MODEL.replace("    return model", "    open('sizes.py', 'w').write('HIDDEN = 30')\n    return model")
    )
    table = harness.run(suite, reports=None, device="cpu", jobs=1)
    assert table[table.seed == 1].status.tolist() == ["failed"]


def test_a_packages_fingerprint_covers_what_it_imports_from_the_suites_folder(tiny, cells_of):
    Path("pack").mkdir()
    files = {"pack/__init__.py": "", "pack/net.py": MODEL, "sizes.py": "HIDDEN = 1"}
    for name, text in files.items():
        Path(name).write_text(text)
    for reference, unused in {"pack.net:build": set(), "pack/net.py:build": {"pack/__init__.py"}}.items():
        (cell,), _ = cells_of(tiny(arch={"a": {"factory": reference}}) | {"model": {}})
        assert {name for name in cell.code if not name.startswith("harness/")} == set(files) - unused


def test_a_factory_may_import_a_plugin(tiny, cells_of):
    Path("parts.py").write_text("import harness\n@harness.metric('one')\ndef one(model, batch): return 1")
    Path("mine.py").write_text("import parts\ndef build(): ...")
    suite = tiny(arch={"a": {"factory": "mine.py:build"}}, plugins=["parts.py"], metrics=["one"]) | {"model": {}}
    for _ in range(2):
        assert "parts.py" in cells_of(suite)[0][0].code


def test_a_suite_built_in_python_may_hold_numpy_numbers(tiny, cells_of):
    cells, _ = cells_of(tiny(sweep={"model.depth": np.arange(1, 3)}, seeds=range(2)))
    assert [cell.subject.model["depth"] for cell in cells] == [1, 1, 2, 2]
