import shutil
import subprocess
import sys


def test_a_renamed_benchmark_fails_the_comparison(tmp_path, pytestconfig, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or the inner run would switch its benchmarks off
    shutil.copy(pytestconfig.rootpath / "benchmarks" / "conftest.py", tmp_path)

    def run(names, option):
        cases = (f"def test_{name}(benchmark):\n    benchmark.pedantic(int)\n" for name in names)
        (tmp_path / "test_cases.py").write_text("".join(cases))
        return subprocess.run([sys.executable, "-m", "pytest", option], cwd=tmp_path, capture_output=True, text=True)

    assert run(["kept", "old"], "--benchmark-save=before").returncode == 0
    result = run(["kept", "renamed"], "--benchmark-compare")
    assert result.returncode == 1
    assert "no baseline: the saved run has no test_cases.py::test_renamed" in result.stdout
    assert "1 failed, 1 passed" in result.stdout
