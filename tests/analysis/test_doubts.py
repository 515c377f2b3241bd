"""What may not be ranked: runs that are too short, and differences that something else could explain."""

import numpy as np
import pytest
from scipy import stats

from harness.analysis.export import as_json
from harness.analysis.findings import Findings
from harness.runs.stored import read_results
from harness.runs.tidy import tidy
from harness.store.curves import thinned
from harness.store.format import Matched, Series, Tuned
from harness.suite.claims import Analysis
from tests.analysis import planted
from tests.analysis.synthetic import Suite, claim

BASE, LOWER, HIGHER = [2.0113, 2.0271, 2.0037], [1.9121, 1.9266, 1.9041], [2.1109, 2.1283, 2.1031]


def found(suite):
    return Findings(read_results(suite.results()))


def verdicts(suite):
    return [(row["verdict"], row["reason"]) for row in as_json(found(suite))["verdicts"]]


def budgets(params, steps=(300,), **manifest):
    suite = Suite(**manifest)
    for label, losses in zip("abc", (BASE, LOWER, HIGHER), strict=True):
        for length in steps:
            suite.arch(label, losses, point={"train.steps": length}).count(params)
    return suite


def test_a_short_budget_ranks_nothing():
    short = budgets(7800, claims=[claim(test="better", against="a")])  # 300 steps of 256 tokens: 9.8 each
    assert verdicts(short) == [("ahead early", None), ("behind early", None)]
    assert found(short).tables[0].winners == set()
    assert found(short).claims[0].outcome == "not resolved"
    assert "tokens_per_param" in as_json(found(short))["next_steps"][0]
    assert [verdict for verdict, _ in verdicts(budgets(7680))] == ["better", "worse"]
    assert {verdict for verdict, _ in verdicts(budgets(7800, steps=(300, 600)))} == {"better", "worse"}


def test_advice_to_add_seeds_declares_the_look_that_was_taken():
    suite = Suite()
    suite.arch("a", BASE).count(7680)
    suite.arch("b", [2.0012, 2.0283, 1.9921]).count(7680)
    printed = as_json(found(suite))
    needed = printed["verdicts"][0]["seeds_needed"]
    assert needed > 3 and f"looks = [3, {needed}]" in printed["next_steps"][0]


def test_the_advised_seeds_resolve_four_times_in_five_at_the_second_look():
    suite = Suite()
    suite.arch("a", BASE).count(7680)
    suite.arch("b", np.add(BASE, [-0.005, 0.005, 0.015]).tolist()).count(7680)
    needed = as_json(found(suite))["verdicts"][0]["seeds_needed"]
    draws = np.random.default_rng(0).normal(0.005, 0.01, (4000, needed))
    assert np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05 / 2) == pytest.approx(0.8, abs=0.03)


def test_advice_to_add_seeds_keeps_the_earlier_looks_and_names_the_limit():
    def advice(**fields):
        suite = Suite(analysis=Analysis(looks=[2, 3]))
        suite.arch("a", BASE, **fields).count(7680)
        suite.arch("b", [2.0012, 2.0283, 1.9921], **fields).count(7680)
        return as_json(found(suite))["next_steps"][0]

    assert "looks = [2, 3, " in advice()
    assert "`most_seeds`" in advice(most_seeds=3)


@pytest.mark.parametrize(("end", "status"), [(4.6, "diverged"), (2.5, "ok")])
@pytest.mark.parametrize("points", [1000, 40])
def test_a_seed_that_falls_back_to_chance_has_diverged(end, status, points):
    suite = Suite().arch("a", [*BASE, 2.02]).arch("b", [*LOWER, end])
    *_, (cell, record) = suite.records.items()
    record.series["train_loss"] = Series(value=np.interp(range(1000), [0, 50, 500, 800], [4.9, 2, 1.8, end]).tolist())
    suite.records[cell] = thinned(record, points)
    study = read_results(suite.results())
    assert study.rows[1].runs[3].status == status
    assert set(tidy(study).query("cell == @cell")["status"]) == {status}
    if status == "diverged":
        assert list(study.rows[1].samples["test_loss"].values()) == LOWER
        assert verdicts(suite) == [("no verdict", "a seed diverged")]


def match(achieved):
    return {"matched": [Matched(quantity="params", option="width", value=40, target=1000, achieved=achieved)]}


EDGE = {"tuned": Tuned(rates=[1, 2], chosen=2, at_edge=True)}


@pytest.mark.parametrize(
    ("fields", "ahead", "behind"),
    [
        (EDGE, "better", "no verdict"),
        (match(1200), "no verdict", "worse"),
        (match(800), "better", "no verdict"),
        (match(1040), "better", "worse"),
        ({"doubts": ["its seeds are not repeats"]}, "no verdict", "no verdict"),
    ],
)
def test_a_doubt_bars_the_verdict_that_it_could_explain(fields, ahead, behind):
    as_rival = Suite().arch("a", BASE).arch("b", LOWER, **fields).arch("c", HIGHER, **fields)
    assert [verdict for verdict, _ in verdicts(as_rival)] == [ahead, behind]
    mirrored = {"better": "worse", "worse": "better", "no verdict": "no verdict"}
    as_baseline = Suite().arch("a", BASE, **fields).arch("b", HIGHER).arch("c", LOWER)
    assert [verdict for verdict, _ in verdicts(as_baseline)] == [mirrored[ahead], mirrored[behind]]


@pytest.mark.parametrize(("status", "verdict"), [("failed", "no verdict"), ("oom", "better")])
def test_a_failed_seed_may_have_been_the_unlucky_one(status, verdict):
    assert verdicts(Suite().arch("a", BASE).arch("b", LOWER).cell("train", 3, status=status))[0][0] == verdict


@pytest.mark.parametrize(("train_tokens", "verdict"), [(1000, "no verdict"), (10**6, "better")])
def test_a_baseline_that_overfits_in_many_passes_is_beaten_by_nothing(train_tokens, verdict):
    data = {"name": "text", "sha256": "0", "train_tokens": train_tokens}
    suite = Suite().arch("a", BASE, data=data)
    for record in suite.records.values():
        record.series |= {"val_loss": Series(value=[4, 1.8, 2]), "train_loss": Series(value=[4, 1.5, 1])}
    assert verdicts(suite.arch("b", LOWER, data=data))[0][0] == verdict


def test_means_difference_and_verdict_agree_when_seeds_are_unequal():
    baseline = [3.310, 3.320, 3.315, 3.270, 3.265, 3.275, 3.280, 3.270]
    (row,) = as_json(planted.table([baseline, [3.300, 3.309, 3.306]]))["verdicts"]
    assert row["difference"] == pytest.approx(3.305 - 3.288125)
    assert row["verdict"] == "not resolved"


def test_ablations_change_no_other_verdict():
    suite = Suite().arch("a", [2, 2, 2]).arch("b", [1.9, 1.87, 1.93])
    (before,) = as_json(found(suite))["verdicts"]
    for label in "cde":
        suite.arch(label, [2.1, 1.7, 1.9]).variants[-1].baseline = 1
    after = as_json(found(suite))["verdicts"]
    assert (before["verdict"], after[0]) == ("better", before)
    assert [row["against"] for row in after] == ["a", "b", "b", "b"]


def test_an_open_question_says_what_is_known_and_what_it_would_cost():
    suite = Suite().arch("a", [2, 2, 2]).arch("b", [1.9913, 1.9721, 2.0057])
    for record in suite.records.values():
        record.details["step_s"] = 12  # so a run takes an hour
    (row,) = as_json(found(suite))["verdicts"]
    assert row["hours_needed"] == pytest.approx(2 * (row["seeds_needed"] - 3))
    assert row["reason"].startswith("within 2.7% either way; needs about")
    assert row["low"] == pytest.approx(-0.026 * 2, abs=1e-3)
