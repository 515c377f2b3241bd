"""Slices, profiles, sudden drops and the time to a target, with planted causes."""

import numpy as np
import pytest

from harness.analysis.drops import drops
from harness.analysis.export import as_json
from harness.analysis.findings import Findings
from harness.runs.stored import read_results
from harness.runs.table import Row, Run, Study
from harness.store.format import Series
from tests.analysis import planted
from tests.analysis.synthetic import Suite

STEPS = np.arange(25, 1001, 25)
SHARE = STEPS / 1000
SMOOTH = 1.5 + 0.5 * SHARE**-0.3


def sliced(on_repeats, on_new, *, diverged=0):
    quantities = {"slices": {"metric": "slices", "label": "Loss", "better": "lower"}}
    suite, rng = Suite(metrics=["loss", "slices"], quantities=quantities), np.random.default_rng(0)
    for label, (repeat, new) in {"a": (0.8, 1.4), "b": (0.8 + on_repeats, 1.4 + on_new)}.items():
        suite.arch(label)
        for seed in range(4):
            a, b = (np.array([repeat, new]) + rng.normal(0, 0.002, 2)).tolist()
            values = {"test_loss": 0.1 * a + 0.9 * b, "slices.repeat": a, "slices.new": b}
            profiles = {"test_loss.by_position": {"over": "position", "at": [1, 8], "values": [b, a]}}
            details = {"slices": {"shares": {"repeat": 0.1, "new": 0.9}}, "profiles": profiles}
            suite.cell("train", seed, values=values, details=details)
    for seed in range(4, 4 + diverged):
        suite.run(seed, None)
    return Findings(read_results(suite.results()))


@pytest.mark.parametrize(
    ("on_repeats", "on_new", "words"),
    [
        (0.9, 0.01, "Most of its deficit is on repeats, which are 10% of the tokens."),
        (-0.3, -0.1, "Repeats, which are 10% of the tokens, hold 25% of its lead."),
        (0, 0.1, "Most of its deficit is on the 90% of tokens that repeat nothing."),
        (0.2, -0.1, "On repeats, which are 10% of the tokens, it is behind."),
        (0, 0, "either way."),
    ],
)
def test_the_slices_add_up_and_the_sentence_names_the_planted_one(on_repeats, on_new, words):
    found = as_json(sliced(on_repeats, on_new))
    assert words in found["answers"][0]["sentence"]
    total = sum(part["share"] * part["difference"] for part in found["slices"])
    assert total == pytest.approx(found["verdicts"][0]["difference"])


def test_the_surviving_seeds_of_a_row_without_a_verdict_are_not_split():
    found = as_json(sliced(-0.3, -0.1, diverged=2))
    assert (found["verdicts"][0]["verdict"], found["verdicts"][0]["difference"]) == ("no verdict", None)
    assert found["slices"] == []


def test_a_profile_has_its_difference_at_each_place():
    (by_place,) = sliced(0.5, 0).profiles["test_loss.by_position"].values()
    assert by_place[1].interval[0] < 0 < by_place[1].interval[1] < by_place[8].interval[0] < 0.5


def series(values):
    return Series(step=STEPS.tolist(), value=np.asarray(values).tolist())


def row_with(*curves):
    runs = {seed: Run("", series={name: series(y) for name, y in named.items()}) for seed, named in enumerate(curves)}
    return Row(planted.setup(), "a", runs=runs)


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
@pytest.mark.parametrize(
    "curve",
    [
        SMOOTH,
        SMOOTH - 0.2 * np.sqrt(np.clip((SHARE - 0.8) / 0.2, 0, 1)),
        SMOOTH - 0.2 * np.sqrt(np.clip((SHARE - 0.6) / 0.4, 0, 1)),
        SMOOTH - 0.2 * np.clip((SHARE - 0.5) / 0.5, 0, 1),
        SMOOTH + 0.1 * np.cos(np.pi * SHARE),
        2 + 3 * np.exp(-6 * SHARE),
    ],
)
def test_smooth_curves_and_cooldowns_raise_no_alarm(curve, noise):
    rng = np.random.default_rng(0)
    assert drops(row_with(*({"val_loss": curve + rng.normal(0, noise, 40)} for _ in range(4))), "val_loss") is None


def test_a_drop_is_found_at_its_step_and_in_its_slice_and_a_seed_without_one_is_waiting():
    rng = np.random.default_rng(0)

    def curves(step):
        repeat, new = SMOOTH - 0.6 / (1 + np.exp((step - STEPS) / 20)), SMOOTH + rng.normal(0, 0.003, 40)
        return {"val_loss": 0.05 * repeat + 0.95 * new, "val_slices.repeat": repeat, "val_slices.new": new}

    found = drops(row_with(curves(300), curves(500), curves(5000)), "val_loss")
    assert [(drop.step, drop.slice) for drop in found.by_seed.values()] == [(300, "repeat"), (500, "repeat")]
    assert found.by_seed[0].fall == pytest.approx(0.6, rel=0.15)
    assert found.waiting == [2]


def test_the_time_to_a_target_is_read_between_the_logged_points():
    def row(arch, slope, reference=None):
        run = Run("", series={"loss": series(4 - slope * SHARE)}, progress={"time": series(2.0 * STEPS)})
        return Row(planted.setup(), arch, reference=reference, runs={0: run})

    slow = row("a", 1)
    fast = row("b", 1.6, slow)
    found = Findings(Study(slow.setup, [slow, fast], "loss", curve="loss")).arrivals
    assert (found[fast].target, found[slow].spent["steps"].value) == (3, 1000)
    assert found[fast].spent["time"].value == pytest.approx(1250)


def test_a_row_that_lost_a_seed_neither_sets_the_target_nor_reaches_it_on_its_other_seeds():
    def run(slope):
        return Run("", series={"loss": series(4 - slope * SHARE)})

    whole = Row(planted.setup(), "a", runs={0: run(1), 1: run(1)})
    fragile = Row(planted.setup(), "b", reference=whole, runs={0: run(2), 1: run(0.5), 2: Run("", "diverged")})
    lucky = Row(planted.setup(), "c", reference=whole, runs={0: run(2), 1: Run("", "diverged")})
    found = Findings(Study(whole.setup, [whole, fragile, lucky], "loss", curve="loss")).arrivals
    assert found[whole].target == 3
    assert [(found[row].reached, found[row].runs, found[row].spent) for row in (fragile, lucky)] == [
        (1, 3, {}),
        (1, 2, {}),
    ]
