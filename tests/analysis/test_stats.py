"""Intervals and verdicts, against scipy, closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

from harness.analysis.findings import Findings
from harness.analysis.reasons import Reason
from harness.analysis.sentences import why
from harness.analysis.stats import Family, Term, estimate, holm, seeds_needed, unpaired, weighted_sum
from harness.runs.stored import read_results
from harness.suite.claims import Analysis
from tests.analysis.synthetic import Suite


def verdicts(suite):
    return {entry.arch: found for entry, found in Findings(read_results(suite.results())).comparisons.items()}


def winners(suite):
    return {row.arch for row in Findings(read_results(suite.results())).tables[0].winners}


def test_interval_is_students_and_one_seed_has_none():
    assert estimate([1, 2, 3]).interval == pytest.approx((-0.484, 4.484), abs=1e-3)
    assert estimate([2]).interval is None


def test_log_scale_is_the_geometric_mean():
    assert estimate([1, 100], log=True).value == pytest.approx(10)
    assert estimate([1, 100]).value == 50.5
    assert estimate([0, 100], log=True) is None


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(0.3, 1, 3 + seed), rng.normal(0, 2, 6)
    assert estimate(a).p_differs() == pytest.approx(stats.ttest_1samp(a, 0).pvalue)
    welch = stats.ttest_ind(a, b, equal_var=False)
    assert unpaired(estimate(a), estimate(b)).interval == pytest.approx(tuple(welch.confidence_interval()))
    sides = stats.ttest_1samp(a, 3, alternative="less").pvalue, stats.ttest_1samp(a, -3, alternative="greater").pvalue
    assert estimate(a).p_within(3) == pytest.approx(2 * max(sides))


@pytest.mark.parametrize("seed", range(3))
def test_a_weighted_sum_is_the_paired_test_or_welchs_at_its_extremes(seed):
    a, b, c = (np.random.default_rng([seed, n]).normal(0, n, size) for n, size in ((1, 9), (2, 9), (3, 12)))
    paired = weighted_sum([Term(1, dict(enumerate(a))), Term(-1, dict(enumerate(b)))])
    assert paired.interval == pytest.approx(tuple(stats.ttest_rel(a, b).confidence_interval()))
    apart = weighted_sum([Term(1, dict(enumerate(a))), Term(-1, dict(enumerate(c, 100)))])
    assert apart.interval == pytest.approx(tuple(stats.ttest_ind(a, c, equal_var=False).confidence_interval()))
    assert (paired.paired, apart.paired) == (True, False)


def test_weights_share_alpha_and_pass_it_on():
    assert Family([0.5, 0.5], [3, 1]).level(0.04, 3) == pytest.approx(0.03)
    assert Family([0.029, 0.5], [3, 1]).level(0.04, 1) == pytest.approx(0.04)
    assert Family([0.031, 0.5], [3, 1]).level(0.04, 1) == pytest.approx(0.01)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_a_family_without_margins_is_holms():
    p_values = np.random.default_rng(0).uniform(0, 0.06, 6).tolist()
    family = Family(p_values, [1] * 6)
    assert [family.adjusted(p, 1) for p in p_values] == pytest.approx(holm(p_values))
    for alpha in (0.01, 0.05, 0.1, 0.2):
        assert [p < family.level(alpha, 1) for p in p_values] == [p < alpha for p in holm(p_values)]


def test_equivalence_is_rare_when_the_truth_is_at_the_margin():
    rng = np.random.default_rng(0)
    found = [estimate(rng.normal(0.1, 0.03, 5)).p_within(0.1) < 0.05 for _ in range(4000)]
    assert 0.015 < np.mean(found) < 0.035


def test_the_seeds_asked_for_resolve_four_times_in_five():
    pilot = estimate([0.5 - 1, 0.5, 0.5 + 1])  # mean 0.5, spread 1
    seeds = seeds_needed(pilot, None)
    draws = np.random.default_rng(0).normal(0.5, 1, (4000, seeds))
    assert np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05) == pytest.approx(0.8, abs=0.03)
    assert seeds_needed(estimate([-1, 0, 1]), None) is None


@pytest.mark.parametrize(("mean", "spread"), [(0.0, 0.02), (0.001, 0.03), (0.012, 0.03)])
def test_seeds_needed_with_a_margin_resolve_four_times_in_five(mean, spread):
    seeds = seeds_needed(estimate([mean - spread, mean, mean + spread], 0.01), 0.02)
    draws = np.random.default_rng(0).normal(mean, spread, (4000, seeds))
    low, high = stats.ttest_1samp(draws, 0, axis=1).confidence_interval(0.99)
    assert np.mean((low > 0) | (high < 0) | ((low > -0.02) & (high < 0.02))) == pytest.approx(0.8, abs=0.05)


def test_the_four_verdicts_are_paired():
    suite = Suite(analysis=Analysis(margin=0.05)).arch("base", [1, 2, 3])
    suite.arch("down", [0.8, 1.81, 2.8]).arch("up", [1.2, 2.21, 3.2]).arch("same", [1.01, 2.011, 3.01])
    found = verdicts(suite.arch("noisy", [1.3, 1.9, 3.2]))
    assert [c.verdict for c in found.values()] == ["better", "worse", "equivalent", "not resolved"]
    assert "either way; needs about" in why(found["noisy"])


def test_correction_grows_with_the_table():
    suite = Suite().arch("base", [2, 2, 2]).arch("b", [1.9, 1.87, 1.93])
    assert verdicts(suite)["b"].verdict == "better"
    assert verdicts(suite.arch("c", [2.1, 1.9, 2]))["b"].verdict == "not resolved"


def test_higher_is_better_for_accuracy():
    suite = Suite(analysis=Analysis(metric="test_accuracy"))
    for label, scores in {"base": [0.5, 0.6, 0.7], "b": [0.6, 0.701, 0.8]}.items():
        suite.arch(label)
        for seed, score in enumerate(scores):
            suite.run(seed, 2.0, values={"test_accuracy": score})
    assert verdicts(suite)["b"].verdict == "better"
    assert winners(suite) == {"b"}


def test_divergence_bars_what_would_flatter():
    base = [2.0113, 2.0271, 2.0037, 2.0191]
    suite = Suite().arch("base", base).arch("good", [1.0123, 1.0311, 1, None]).arch("bad", [3.0123, 3.0311, 3, None])
    found = verdicts(suite)
    good = found["good"]
    assert (good.verdict, why(good), good.difference) == ("no verdict", "a seed diverged", None)
    assert found["bad"].verdict == "worse"
    assert winners(suite) == set()
    lucky = verdicts(Suite().arch("base", [1.0123, 1.0311, 1, None]).arch("b", base))["b"]
    assert (lucky.verdict, why(lucky)) == ("no verdict", "in base, a seed diverged")


def test_one_seed_resolves_nothing():
    found = verdicts(Suite().arch("base", [2]).arch("b", [1]))["b"]
    assert (found.verdict, found.reason) == ("not resolved", Reason.ONE_SEED)


def test_best_must_beat_the_runner_up_too():
    suite = Suite().arch("base", [2, 3, 4]).arch("b", [1, 2.01, 3])
    assert winners(suite) == {"b"}
    assert winners(suite.arch("c", [1.02, 1.99, 3.02])) == set()


def scored(metric, rows, **manifest):
    suite = Suite(analysis=Analysis(metric=metric, margin=manifest.pop("margin", None)), **manifest)
    for label, scores in rows.items():
        suite.arch(label)
        for seed, score in enumerate(scores):
            suite.run(seed, 2.0, values={metric: score})
    return suite


@pytest.mark.parametrize("store", [float, lambda score: float(np.float32(score))])
@pytest.mark.parametrize("examples", [1024, 1000, 10.24])
@pytest.mark.parametrize(
    ("ours", "reason"),
    [
        ([901, 911, 906, 921, 896], Reason.NO_VARIANCE),
        ([901, 911, 906, 921, 897], Reason.FEW_DRAWS),  # a plain t test gives p = 0.004
        ([900, 910, 905, 920, 895], Reason.IDENTICAL),
        ([930, 941, 935, 950, 925], None),
    ],
)
def test_ties_of_discrete_scores_prove_nothing(ours, reason, examples, store):
    rows = {"base": [900, 910, 905, 920, 895], "b": ours}
    suite = scored("test_accuracy", {label: [store(n / examples) for n in right] for label, right in rows.items()})
    found = verdicts(suite)["b"]
    assert (found.verdict, found.reason) == ("not resolved" if reason else "better", reason)


def test_no_variance_is_not_equivalence():
    found = verdicts(scored("test_accuracy", {"base": [1, 1, 1], "b": [1, 1, 1]}, margin=0.02))["b"]
    assert (found.verdict, found.difference.interval) == ("not resolved", None)


@pytest.mark.parametrize(("better", "verdict"), [("higher", "better"), ("lower", "worse"), (None, "no verdict")])
def test_the_direction_is_the_declared_one(better, verdict):
    quantities = {"f1": {"metric": "f1", "label": "F1", "better": better}}
    rows = {"base": [0.6, 0.61, 0.59], "b": [0.9, 0.92, 0.91]}
    suite = scored("f1.macro", rows, quantities=quantities, metrics=["loss", "f1"])
    found = verdicts(suite)["b"]
    assert (found.verdict, found.reason) == (verdict, None if better else Reason.NO_DIRECTION)
    assert found.difference.value == pytest.approx(0.31)
    assert winners(suite) == {"better": {"b"}, "worse": {"base"}, "no verdict": set()}[verdict]
