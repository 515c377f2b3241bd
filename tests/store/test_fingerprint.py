import pytest

from harness.store.fingerprint import fingerprints

SOURCE = "def f(x):\n    return x + 1\n"


def of(tmp_path, source):
    (path := tmp_path / "a.py").write_text(source)
    return fingerprints([path], [tmp_path], lambda _: True)[path]


def test_blind_to_comments_docstrings_and_layout(tmp_path):
    dressed = '"""About."""\n\n# why\ndef f(\n  x,\n):\n  """Add."""\n  return (x\n + 1)  # one\n'
    assert of(tmp_path, dressed) == of(tmp_path, SOURCE)


@pytest.mark.parametrize("edit", ["x + 2", "x - 1", "x + 1.0", "x + True", "x + '1'"])
def test_sees_every_edit_of_the_code(tmp_path, edit):
    assert of(tmp_path, SOURCE.replace("x + 1", edit)) != of(tmp_path, SOURCE)


def test_the_same_under_every_python(tmp_path):
    assert of(tmp_path, SOURCE) == "10cd6c3540554624"


def test_follows_imports_of_every_form(tmp_path):
    (tmp_path / "pack").mkdir()
    files = {
        "a.py": "import os, b\ndef f():\n    from pack import c",
        "b.py": "",
        "unused.py": "",
        "pack/__init__.py": "",
        "pack/c.py": "from . import d\nfrom .e import x",
        "pack/d.py": "",
        "pack/e.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = fingerprints([tmp_path / "a.py"], [tmp_path], lambda _: True)
    assert {path.relative_to(tmp_path).as_posix() for path in found} == set(files) - {"unused.py"}
