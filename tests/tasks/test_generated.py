import numpy as np
import pytest

from harness.errors import InputError
from harness.models.geometry import IGNORE


@pytest.mark.parametrize("context", [2, 7, 32])
def test_copy_asks_for_the_first_half_again(make, context):
    (ids,), targets = make("copy", context=context, symbols=5).train_batch(np.random.default_rng(0), 20)
    for shown, wanted in zip(ids.tolist(), targets.tolist(), strict=True):
        string = shown[: shown.index(5)]
        assert len(string) == context // 2
        assert wanted == [IGNORE] * (context - len(string)) + string
        assert shown[context - len(string) :] == [5, *string[:-1]]


@pytest.mark.parametrize("context", [5, 12, 33])
def test_recall_scores_exactly_the_keys_seen_before(make, context):
    (ids,), targets = make("recall", context=context).train_batch(np.random.default_rng(0), 50)
    assert ids.shape == (50, context)
    for shown, wanted in zip(ids.tolist(), targets.tolist(), strict=True):
        table, expected = {}, [IGNORE] * context
        for position in range(0, context, 2):
            expected[position] = table.get(shown[position], IGNORE)
            if position + 1 < context:
                assert table.setdefault(shown[position], shown[position + 1]) == shown[position + 1]
        assert wanted == expected != [IGNORE] * context
    assert len(set(zip(ids[:, 0].tolist(), ids[:, 1].tolist(), strict=True))) > 10  # no table to memorise


@pytest.mark.parametrize(
    ("kind", "options"), [("recall", {"context": 2}), ("recall", {"pairs": 5, "keys": 4}), ("copy", {"context": 1})]
)
def test_impossible_shapes(make, kind, options):
    with pytest.raises(InputError, match="need"):
        make(kind, **options)
