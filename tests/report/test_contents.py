"""What a report says, for each kind of suite. Nothing here is drawn."""

import pytest

from harness.analysis.stats import Estimate, estimate
from harness.report.index import check_index, write_index
from harness.report.parts.numbers import MINUS, compact, measured, number
from harness.report.render import latex
from harness.suite.claims import Analysis
from tests.analysis.synthetic import GPU, Suite, bench, claim, fair, overhead, sweep
from tests.report.reading import Report, found


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (estimate([1, 2, 3]), "2.0 [-0.5, 4.5]"),
        (estimate([2.5011, 2.5012, 2.5013]), "2.50120 [2.50095, 2.50145]"),
        (estimate([12000, 12300, 12600]), "12,300 [11,550, 13,050]"),
        (estimate([1e3, 1e4, 1e5], log=True), "10,000 [33, 3.0e6]"),
        (estimate([1.2e-7]), "1.200e-7"),
        (estimate([1, 1, 1], log=True), "1.00"),
        (Estimate(0.0, 0.0), "0"),
    ],
)
def test_digits_follow_the_uncertainty(value, text):
    assert measured(value).text.replace(MINUS, "-") == text


def test_rounding_carries():
    assert (compact(999_960), compact(804_096), compact(12), number(9.9996)) == ("1.000M", "804.1k", "12", "10.00")


def test_a_diverged_seed_is_in_table_and_figure():
    report = Report(Suite().arch("a", [2, 2.1, 2.2]).arch("b", [2, 2, None]))
    assert report.column("comparison", "Notes")[1] == "1 of 3 diverged by step 2"
    assert report.figures["loss"].notes["b"] == "1 of 3 diverged by step 2"
    assert report.marks("loss", "b", "diverged") == [(2, 9)]
    assert report.marks("loss", "b") == [(150, 3), (300, 2)]


def test_the_survivors_of_a_row_without_a_verdict_give_no_difference():
    report = Report(Suite().arch("a", [2, 2.1, 2.2]).arch("b", [1.5, 1.6, None]).arch("c", [2.1, 2, 2.3]))
    assert report.values("answer", "Difference")[1:] == [None, pytest.approx(0.1 / 3)]
    assert report.marks("differences", "b", "dot") == [] != report.marks("differences", "c", "dot")


def test_a_gain_that_overflowed_is_not_dropped_in_silence():
    suite = Suite(claims=[claim(metric="gain_backward", test="below", threshold=2)]).arch("b")
    suite.run(0, 2, gain=1.1).run(1, 2, gain=1.11).run(2, 2, gain=1)
    list(suite.records.values())[-1].series["gain_backward"].value[-1] = None
    report = Report(suite)
    assert report.column("comparison", "Notes") == ["1 of 3 not finite in gain_backward"]
    assert report.column("claims", "Verdict")[0].startswith("not resolved")


def test_figure_and_table_show_the_same_geometric_mean():
    report = Report(Suite().arch("a").run(0, 2, gain=1).run(1, 2, gain=100))
    assert report.tables["gain"].rows[0].items["Backward gain"].value == pytest.approx(10)
    assert report.marks("gain_step", "a")[-1] == (300, pytest.approx(10))


def test_captions_give_the_conditions_and_label_published_gains():
    quoted = claim(arch="hc", metric="gain_backward", test="above", threshold=100, published=3000)
    assert "ublished" not in Report(bench()).text
    report = Report(bench(claims=[quoted]))
    caption = report.tables["comparison"].caption
    for words in ("Untuned and unmatched", "3 seeds", "300 steps", "depth 30", "Test CPU"):
        assert words in caption
    assert "Published, at 27B: 3000 for hc (A paper)" in report.text
    assert report.marks("gain_depth", "hc, published: 3000", "guide") == [(None, 3000)]
    assert len({p.seed for p in report.figures["gain_depth"].marks if p.series == "hc" and p.kind == "seed"}) == 3


def test_rows_that_were_given_rates_of_their_own_are_not_called_untuned():
    suite = Suite().arch("a", [2, 2.1]).arch("b", [1.5, 1.61])
    suite.variants[1].train["lr"] = 0.01
    assert "Rates set for each row; unmatched." in Report(suite).tables["answer"].caption


def test_a_lone_comparison_is_not_called_widened():
    suite = Suite().arch("a", [2, 2.1, 2.2]).arch("b", [1.9, 2.2, 2.1])
    assert "Brackets are 95% intervals." in Report(suite).tables["answer"].caption
    assert "widened" in Report(suite.arch("c", [2.1, 2, 2.3])).tables["answer"].caption


def test_only_a_row_that_beats_every_other_is_bold():
    def bold(third):
        report = Report(Suite().arch("a", [2, 2.1, 2.2]).arch("b", [1.5, 1.61, 1.69]).arch("c", third))
        return [[item.bold for item in report.tables[name].column("Test loss")] for name in ("answer", "comparison")]

    assert bold([2.01, 2.08, 2.21]) == [[False, True, False]] * 2
    assert bold([1.51, 1.59, 1.7]) == [[False, False, False]] * 2


def test_a_profile_is_drawn_at_the_depths_that_it_lists():
    details = {"stability": {"depth": [0, 1, 4], "activation_rms": [1, 1, 1]}}
    report = Report(Suite().arch("a").cell("train", 0, details=details))
    assert report.marks("stability", "a") == [(0, 1), (0.25, 1), (1, 1)]


def test_the_front_uses_interleaved_times():
    suite = Suite().arch("a", [2]).cost([10]).arch("b", [3]).cost([6], baseline_ms=[3])  # timed on a quieter machine
    assert (pytest.approx(20), 3) in Report(suite).marks("quality_cost", "b", "dot")


def test_every_row_names_its_cells():
    suite = bench()
    for variant, row in zip(suite.variants, Report(suite).tables["comparison"].rows, strict=True):
        assert row.sources == [cell.id for cell in variant.cells]


def test_tuning_and_matching():
    report = Report(fair())
    assert "Untuned" not in report.text
    assert report.column("comparison", "Notes")[1] == "lr at the edge of the grid"
    assert report.values("tuning", "Chosen train.lr") == [0.003, 0.01, 0.003]
    assert [report.marks("tuning", arch, "diverged") for arch in "ab"] == [[(0.01, 3.06)], []]
    assert report.column("matching", "Mismatch") == ["+2.5%", "+2.5%"]


def test_each_machine_has_its_cost_tables():
    newest = overhead(GPU)
    newest.manifest["claims"] = [claim(metric="step_ratio", test="below", threshold=1.1, published=1.067)]
    report = Report(newest, overhead())
    assert report.column("time_cuda-test", "Share of matmul peak")[0] == "30.0%"  # 3e6 FLOPs a millisecond
    assert "Share of matmul peak" not in report.tables["time_cpu-test"].columns
    assert report.marks("overhead_time_cpu-test", "published: +6.7%", "guide") == [(None, 1.067)]
    assert report.marks("overhead_memory_cpu-test", "mhc-fused")[0] == (128, (128 + 90) / 128)
    assert "liger (needs cuda)" in report.text
    assert "Untuned" not in report.text


def test_sweeps_hold_the_other_axes_at_a_named_point():
    report = Report(sweep(100, seeds=2, steps=10))
    assert [x for x, _ in report.marks("sweep_model_depth", "b")] == [1, 2, 3] * 2  # loss, then gain
    assert "lr 0.01" in report.figures["sweep_model_depth"].caption
    assert "depth 3" in report.figures["sweep_train_lr"].caption


def test_an_architecture_held_at_one_value_is_left_off_that_axis():
    suite = Suite().arch("a", [2], {"model.depth": 2}).arch("a", [3], {"model.depth": 4})
    report = Report(suite.arch("b", [2], {"model.depth": 4}))
    assert {mark.series for mark in report.figures["sweep_model_depth"].marks} == {"a"}


def test_counts_alone():
    suite = Suite(metrics=["params", "flops"]).arch("a", task={}, data=None).count(5_867_328, 2000, spec={"batch": 1})
    report = Report(suite.arch("b", task={}, data=None).count(details={"uncounted": ["mine::op"]}))
    assert set(report.tables) == {"comparison", "counts", "rerun"}
    assert not report.figures
    assert report.column("comparison", "Parameters")[0] == "5,867,328"
    assert report.column("comparison", "Forward FLOPs") == ["2.00k", "16.00k†"]
    assert "mine::op" in report.text


def test_published_counts_stand_beside_ours():
    quoted = [
        claim(arch=a, metric="params", test="near", published=n, tolerance=1) for a, n in (("a", 1e7), ("b", 5.9e6))
    ]
    suite = Suite(metrics=["params"], claims=quoted).arch("a", task={}).count().arch("b", task={}).count()
    assert Report(suite).column("comparison", "Published parameters") == ["10M", "5.9M"]


def test_without_a_test_split_and_without_a_causality_check():
    report = Report(Suite().arch("a", check_causal=False).run(0, 2, values={}))
    assert report.column("comparison", "Validation loss") == ["2.000"]
    assert "Not checked for leaks of the future: a" in report.tables["comparison"].caption


def test_translations_and_bleu():
    suite = Suite(analysis=Analysis(metric="bleu"))
    for label, bleu in (("a", 20), ("b", 25)):
        samples = [{"source": "Ein Hund", "reference": "A dog", "output": f"dog {label}"}]
        suite.arch(label).cell("train", 0, values={"bleu": bleu}, details={"translations": samples})
    report = Report(suite)
    assert report.column("translations", "Sentence") == ["Ein Hund", "A dog", "dog a", "dog b"]
    assert "BLEU (higher is better)" in report.text


@pytest.mark.parametrize("status", ["oom", "timeout", "failed", None])
def test_a_suite_in_which_nothing_finished(status):
    suite = Suite(claims=[claim(test="better", against="a")])
    for label in "ab":
        suite.arch(label)
        for role, seed in (("count", None), ("train", 0), ("cost", None)):
            suite.cell(role, seed, stored=bool(status), status=status, error="Traceback\nValueError: no")
    report = Report(suite)
    assert report.column("comparison", "Notes")[0].startswith("1 of 1 ")
    assert report.column("claims", "Verdict")[0].startswith("not resolved")
    assert ("ValueError: no" in report.text) == bool(status)


def test_macros_have_distinct_keys():
    text = latex.macros(Report(Suite().arch("a b", [1, 2, 3]).arch("a_b", [4])).document)
    assert r"demo/comparison/a-b/test-loss\endcsname{2.00}" in text
    assert r"demo/comparison/a-b+2/test-loss\endcsname{4.00}" in text


def test_terminal_cuts_no_number_at_80_columns():
    suite = bench(("transformer", "[red]hc", "mhc"))
    screen = Report(suite).screen(80)
    assert max(map(len, screen.splitlines())) <= 80
    for name in ("Parameters", "Test loss", "Difference"):
        assert all(text.split()[0] in screen.replace(MINUS, "-") for text in Report(suite).column("answer", name))


def test_index_gathers_every_verdict(tmp_path):
    def suites(loss):
        claims = [claim(test="better", against="a"), claim(arch="a", test="better", against="b")]
        return {"one": found(Suite(claims=claims).arch("a", [2, 3, 4]).arch("b", [loss, 2.01, 3]))}

    write_index(suites(1), tmp_path)
    text = (tmp_path / "README.md").read_text("utf-8")
    assert "| holds at this scale |" in text
    assert "| does not hold |" in text
    assert "(one/README.md)" in text
    assert check_index(suites(1), tmp_path) == []
    assert len(check_index(suites(3), tmp_path)) == 2


def test_index_keeps_size_checks_apart(tmp_path):
    claims = [claim(text="Size.", arch="a", metric="params", test="near", published=1000, tolerance=1)]
    sizes = found(Suite(claims=claims).arch("a").count())
    claims = [*claims, claim(text="Loss.", test="better", against="a")]
    write_index({"first": sizes, "last": found(Suite(claims=claims).arch("a", [2]).count().arch("b", [1]))}, tmp_path)
    training, checks = (tmp_path / "README.md").read_text("utf-8").split("## Size checks")
    assert (training.count("| Loss."), training.count("Size."), checks.count("| Size.")) == (1, 0, 2)
    assert "Of 1 test, holding at this scale: 0;" in training
    assert "Of 2 tests, holding at this scale: 2;" in checks


def test_captions_give_the_initialisation_and_how_little_was_read():
    suite = Suite().arch("a", [2], model={"init_std": "fan-in"}).count(params=38_400)
    assert "init fan-in" in Report(suite).tables["comparison"].caption
    assert "read 2 tokens per parameter." in Report(suite).methods()  # 300 steps of 8 x 32
    assert "read 77 tokens per parameter." in Report(Suite().arch("a", [2]).count()).methods()


def test_runs_shared_by_two_labels_are_drawn_once():
    suite = Suite().arch("a", [2]).arch("b", [3], {"model.rounds": 1}).arch("b", point={"model.rounds": 20})
    suite.variants[-1].cells.extend(suite.variants[0].cells)
    assert Report(suite).marks("loss", "b")[-1] == (300, 3)


def test_a_matched_cost_has_no_front():
    suite = Suite().arch("a", [2]).count(params=1000, flops=16000).arch("b", [1]).count(params=1010, flops=32000)
    assert {panel.x_label for panel in Report(suite).figures["quality_cost"].panels} == {"Training FLOPs"}
