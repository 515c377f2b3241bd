"""Savings, trends and predictions, on ladders whose truth is planted and on those that were measured."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.analysis.export import as_json
from harness.analysis.findings import Findings
from harness.analysis.law import Observation, fit_law
from harness.readers.study import read_runs
from harness.runs.stored import read_results
from tests.analysis.planted import ladder, seeded, true_loss
from tests.analysis.synthetic import Suite

RESULTS = Path(__file__).parents[2] / "results"
TABLES = Path(os.environ.get("ARCHBENCH_DATA", "no data")) / "tables"


def three_seeds(deviation=0.001):
    return seeded(np.random.default_rng(0), 3, deviation)


def savings(found, arch, budget=20, cost="FLOPs"):
    own = [saving for saving in found["savings"] if (saving["arch"], saving["cost"]) == (arch, cost)]
    return [saving["multiplier"] for saving in own if round(saving["tokens_per_param"]) == budget]


def test_a_saving_that_changes_with_size_is_given_at_each():
    found = as_json(ladder([[1.6, 1.3, 1.0, 0.75]], three_seeds()))
    assert savings(found, "b") == pytest.approx([1.6, 1.3, 1.0, 0.75], rel=0.07)
    assert found["multipliers"]["b"] == savings(found, "b")[-1]
    (answer,) = found["answers"]
    assert (answer["verdict"], answer["overall"], answer["trend"]) == ("worse", "no verdict", "falls")
    assert answer["sentence"].startswith("b leads in small models and falls behind: at 800M parameters it is")


@pytest.mark.parametrize("deviation", [0.001, 0.00001])
def test_a_constant_saving_is_steady_though_its_gap_shrinks(deviation):
    found = ladder([[1.25] * 4], three_seeds(deviation), budgets=(5, 20))
    (answer,) = found.answers
    assert (answer.verdict, answer.overall, answer.trend) == ("better", "better", "steady")
    assert answer.by_size[0].difference.value < 2 * answer.by_size[-1].difference.value < 0
    assert all(low < 1.25 < high for low, high in (saving.multiplier.interval for saving in found.savings))


@pytest.mark.parametrize(
    ("seeds", "given", "source"),
    [(1, None, "scatter"), (lambda arch, rung: 3 if rung == 0 else 1, None, "repeats"), (1, 0.002, "given")],
)
def test_one_run_at_each_size_gets_a_verdict_and_says_by_which_noise(seeds, given, source):
    noise = seeded(
        np.random.default_rng(3), seeds, lambda arch, rung: 0.004 if callable(seeds) and rung == 0 else 0.001
    )
    found = ladder([[1.5] * 4], noise, paired=False, noise=given)
    assert (found.answers[0].verdict, found.answers[0].overall) == ("better", "better")
    assert found.tables[0].noises[found.answers[0].ladder.top].source == source
    assert "Rows with one run are judged by" in as_json(found)["trust"][0]


def test_checkpoints_of_one_run_show_no_noise():
    found = ladder([[1.3]], seeded(np.random.default_rng(0)), sizes=(1e8,), budgets=(10, 12, 15, 20, 30))
    assert found.savings
    assert {saving.multiplier.interval for saving in found.savings} == {None}
    assert {comparison.verdict for comparison in found.comparisons.values()} == {"not resolved"}


def test_side_questions_take_at_most_half_of_a_headlines_share():
    found = ladder([[1] * 4], three_seeds(), budgets=(5, 10, 20, 40, 80))
    assert len(found.comparisons) == 20
    assert found.answers[0].headline.difference.alpha == pytest.approx(0.025)


def test_a_smaller_size_is_scored_by_the_pairs_that_it_orders_as_the_largest():
    found = as_json(ladder([[2, 1.5, 0.9, 0.6], [1.2, 1.2, 1.2, 1.2]], three_seeds()))
    assert [(size["agreeing"], size["pairs"]) for size in found["agreement"]] == [(1, 3), (1, 3), (3, 3)]


def test_the_law_is_shown_only_where_it_predicts_the_largest_size():
    found = ladder([[2] * 4, [2, 2, 2, 1]], lambda *_: [0])
    baseline, steady, surprising = found.predictions
    assert baseline.larger == pytest.approx((1.6e9, true_loss(1.6e9, 20)), rel=1e-4)
    assert steady.larger == pytest.approx((1.6e9, true_loss(1.6e9, 20, 2)), rel=1e-4)
    assert surprising.held_out[0].loss.predicted == pytest.approx(true_loss(8e8, 20, 2), rel=1e-4)
    assert surprising.larger is None


def test_a_cliff_in_the_loss_is_no_power_law():
    observed = [Observation(4**rung, 1, loss, False) for rung, loss in enumerate([3, 1.5, 1.5, 1.5])]
    assert fit_law(observed) is None


def widths(timed=True, lost=False, exponent=0.1):
    """A sweep in which b needs 1.5 times fewer FLOPs than a, and takes three times as long a step."""
    suite, rng = Suite(), np.random.default_rng(0)
    for (label, saving), width in itertools.product({"a": 1, "b": 1.5}.items(), (16, 32, 64)):
        losses = (9 * (saving * width**2) ** -exponent + rng.normal(0, 1e-3, 3)).tolist()
        losses[0] = None if lost and (label, width) == ("b", 64) else losses[0]
        suite.arch(label, losses, point={"model.width": width, "model.heads": width // 8}).count(width, width**2)
        base = [width**2 * wobble for wobble in (1, 1.01, 0.99)]
        if timed:
            suite.cost([ms * (3 if label == "b" else 1) for ms in base], base)
    return Findings(read_results(suite.results()))


def test_a_sweep_of_the_width_is_a_ladder_with_savings_in_flops_and_in_time():
    (answer,) = widths().answers
    assert (answer.saving.value, answer.time_saving.value) == pytest.approx((1.5, 0.5), rel=0.02)
    assert answer.trend == "steady"


def test_there_is_no_saving_without_timings_from_a_lost_seed_or_on_a_rising_curve():
    assert widths(timed=False).answers[0].time_saving is None
    assert widths(lost=True).answers[0].saving is None
    assert widths(exponent=-0.1).savings == []


@pytest.fixture(scope="module")
def stored():
    return harness.findings("ladder", RESULTS)


def test_the_stored_ladder(stored):
    """The savings were worked out apart from archbench, from the tidy table."""
    expected = {"canon": [1.47, 1.42, 1.33, 1.18], "resnet": [2.14, 1.59, 1.15, 0.51], "mhc": [0.57, 0.71, 0.81, 1.01]}
    for arch, by_size in expected.items():
        assert savings(stored, arch) == pytest.approx(by_size, abs=0.011)
    trends = {answer["arch"]: answer["trend"] for answer in stored["answers"]}
    assert [trends[arch] for arch in ("mhc", "gmlp", "resnet", "hc")] == ["rises", "falls", "falls", "not resolved"]


def test_no_interval_or_mean_contradicts_its_verdict(stored):
    means = {(row["arch"], row["rung"], row["tokens_per_param"]): row["mean"] for row in stored["means"]}
    for row in stored["verdicts"]:
        place = row["rung"], row["tokens_per_param"]
        if row["difference"] is not None:
            assert row["difference"] == pytest.approx(means[row["arch"], *place] - means["transformer", *place])
        if row["low"] is None:
            assert row["verdict"] == "no verdict"
            continue
        shown = "better" if row["high"] < 0 else "worse" if row["low"] > 0 else "not resolved"
        assert row["verdict"] in (shown, "equivalent")


def test_the_stored_ladder_drops_only_with_attention_at_its_top(stored):
    dropped = {(drop["arch"], drop["rung"], drop["tokens_per_param"]) for drop in stored["drops"]}
    with_attention = ("transformer", "canon", "denseformer", "hc", "mhc", "mhc-added", "value-residual")
    assert dropped == {(arch, 3, 20) for arch in with_attention}
    inside = [answer["arch"] for answer in stored["answers"] if "inside a transition" in answer["sentence"]]
    assert {"denseformer", "hc"} <= set(inside) <= {"denseformer", "hc", "mhc-added"}


def test_the_stored_muddformer_that_ends_near_chance_has_no_verdict(stored):
    (answer,) = [answer for answer in stored["answers"] if answer["arch"] == "muddformer"]
    assert answer["verdict"] == "no verdict" and "2 of 4 seeds diverged" in answer["sentence"]


@pytest.mark.skipif(not TABLES.exists(), reason="needs $ARCHBENCH_DATA")
def test_published_tables_with_one_run_at_each_size():
    def read(name, **options):
        return as_json(Findings(read_runs(TABLES / name, **options)))

    plain, told = (read("hc_factory_gpu.csv", baseline="prenorm", noise=noise) for noise in (None, 0.002))
    assert {"mhc-n4", "muddformer-ppn"} <= {a["arch"] for a in plain["answers"] if a["overall"] == "better"}
    assert savings(plain, "mhc-n4") == pytest.approx([1.43, 1.37, 1.31, 1.26], abs=0.011)
    at_top = {answer["arch"]: answer["verdict"] for answer in told["answers"]}
    assert [at_top[arch] for arch in ("mhc-n4", "muddformer-ppn")] == ["better", "better"]
    assert at_top["frac-dynamic-m2"] == "not resolved"
    optimizers = read("fantastic_optimizers.csv", baseline="adamw")
    assert savings(optimizers, "muon") == pytest.approx([1.48, 1.34, 1.30, 1.18], abs=0.011)
