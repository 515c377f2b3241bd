"""Captions, notes and methods are true of every row."""

import pytest

from harness.report.render import markdown
from harness.store.format import Group, Matched, Trial, Tuned
from harness.suite.claims import Analysis
from tests.analysis.synthetic import Suite, bench, claim, fair
from tests.report.reading import Report, last_record

LOSSES, LOWER = [2, 2.1, 2.2], [1.5, 1.61, 1.69]


@pytest.mark.parametrize(("preset", "noted"), [("transformer", True), ("gmlp", False)])
def test_the_baseline_with_another_part_is_marked_where_a_shared_setting_misses_it(preset, noted):
    suite = Suite().arch("a", LOSSES, preset="transformer").arch("b", LOWER, preset=preset, lacks=["expansion"])
    assert ("without the suite's expansion" in Report(suite).text) == noted


def outside(suite, **model):
    suite.variants[-1].model = model
    return suite


@pytest.mark.parametrize("lacks", [["init_std"], []])  # format 1 does not say
def test_a_shared_setting_is_not_claimed_for_a_row_without_it(lacks):
    suite = Suite().arch("a", LOSSES, model={"init_std": "fan-in"}).arch("qwen", LOWER, lacks=lacks)
    report = Report(outside(suite, huggingface={"model_type": "qwen3"}, options={"hidden_size": 32}))
    assert "fan-in" not in report.tables["comparison"].caption
    assert "The model a had width 32, depth 30, init_std fan-in." in report.methods()
    assert "{model_type = qwen3}, with hidden_size 32; it has no other of the options" in report.methods()
    assert ("without the suite's init_std" in report.text) == bool(lacks)


def test_methods_give_every_option_and_cite_the_presets():
    train = {"steps": 300, "batch": 8, "lr": 0.01, "betas": [0.9, 0.99], "warmup": 7, "lr_scale": {"*embed*": 8}}
    data = {"name": "text", "sha256": "0" * 64, "tokenizer": {"name": "bytes"}, "files": {"train": ["a.txt"]}}
    shared = {"train": train, "data": data, "preset": "transformer", "cite": ["vaswani2017"]}
    suite = Suite().arch("transformer", LOSSES, model={"norm": "rms", "wiring": "residual"}, **shared)
    suite.arch(
        "Momentum (ours)", LOWER, model={"norm": "rms", "wiring": "momentum", "beta": 0.9}, **shared | {"cite": []}
    )
    text = Report(suite).methods(tex=True)
    assert r"transformer~\cite{vaswani2017} and Momentum (ours) with" in text
    plain = Report(suite).methods()
    for words in ("norm rms", "had wiring momentum, beta 0.9", "betas [0.9, 0.99], warmup 7", "{*embed* = 8}"):
        assert words in plain
    assert "(tokenizer bytes). The splits were train from a.txt" in plain


@pytest.mark.parametrize(
    ("start", "value", "note"),
    [
        (2.67, 0.61, "matched with expansion 0.61, from 2.67"),
        (2.67, 2.5, None),
    ],
)
def test_a_drastic_match_stands_beside_the_verdict(start, value, note):
    match = Matched(quantity="params", option="expansion", value=value, target=1000, achieved=1000, start=start)
    table = Report(Suite().arch("a", LOSSES, model={"expansion": 2.67}).arch("b", LOWER, matched=[match])).tables
    assert table["comparison"].columns[-1] == ("Notes" if note else "Verdict")
    assert note is None or table["comparison"].rows[1].items["Notes"].text == note


def test_headings_say_which_model_a_column_is_of():
    table = Report(bench()).tables["comparison"]
    assert [table.heading(column) for column in table.columns[1:5]] == [
        "Parameters as trained",
        "Parameters at width 768",
        "Forward FLOPs at width 768",
        "Peak (MiB) at width 768",
    ]
    assert "Forward FLOPs" in markdown.table(Report(fair()).tables["comparison"]).split(" | ")


def test_captions_are_short():
    quoted = claim(arch="hc", metric="gain_backward", test="above", threshold=100, published=3000)
    for report in (Report(bench(claims=[quoted])), Report(fair(analysis=Analysis(margin=0.02)))):
        assert max(len(block.caption.split()) for block in (*report.tables.values(), *report.figures.values())) <= 55


def test_scores_that_cannot_be_compared_are_not_ranked_anywhere():
    suite = Suite().arch("a", LOSSES).count().arch("b", LOWER, data={"name": "other", "sha256": "1" * 64})
    report = Report(suite.count(2000))
    assert report.column("comparison", "Verdict")[1] == "no verdict (other data)"
    assert not {"pareto", "differences"} & {*report.tables, *report.figures}
    assert "Not comparable with a: b." in report.figures["loss"].caption


def test_a_pretrained_model_is_labelled_and_left_out_of_the_conditions():
    suite = Suite().arch("a", LOSSES).arch("gpt2", train={"steps": 1}).cell("train", 0, values={"test_loss": 1.0})
    report = Report(outside(suite, pretrained="gpt2"))
    assert report.column("comparison", "Notes")[1] == "pretrained, not trained here"
    assert "3 seeds, 300 steps on text, depth 30, width 32; not so for gpt2" in report.tables["comparison"].caption


def test_notes_on_models_metrics_and_data_are_shown():
    data = {"name": "text", "sha256": "0" * 64, "notes": ["Left out: x.bak."], "overlap": {"test": 0.98, "val": 0.0}}
    group = Group(optimizer="muon", lr_scale=1, weight_decay=0.1, params=4096, names=["layers.*.up"])
    suite = Suite().arch("a", LOSSES, data=data, notes=["Dropout stays on in evaluation."], groups=[group])
    last_record(suite).details["failed"] = {"f1": "Traceback\nZeroDivisionError: no"}
    report = Report(suite)
    assert report.column("comparison", "Notes") == ["f1 failed. Dropout stays on in evaluation."]
    assert "98% of a held-out split" in report.tables["comparison"].caption
    assert report.column("groups", "Optimiser") == ["muon"]
    for words in ("Left out: x.bak.", "Dropout stays on", "f1 failed in 1 cell: ZeroDivisionError: no"):
        assert words in report.text
        assert words in " ".join(report.screen().split())


def test_active_parameters_the_cross_check_and_the_modules():
    by_module = {f"layer{index}": 1600 for index in range(10)}
    suite = Suite().arch("a").count(details={"cross_check": "agrees", "flops_by_module": by_module})
    suite.arch("moe").count(4000, details={"note": "fvcore counts 9"})
    last_record(suite).values["active_params"] = 1100
    report = Report(suite)
    assert [row.items[report.tables["comparison"].columns[2]].value for row in report.tables["comparison"].rows] == [
        1000,
        1100,
    ]
    assert report.column("counts", "Cross-check") == ["agrees", "fvcore counts 9"]
    assert report.column("modules", "Share") == [*7 * ["10.0%"], "30.0%"]


def test_tuning_of_several_options_and_a_carried_choice():
    settings = [{"train.lr": lr, "model.init_std": std} for lr, std in ((0.01, 0.02), (0.02, 0.02), (0.01, 0.04))]
    trials = [
        Trial(setting=setting, loss=loss, cells=[]) for setting, loss in zip(settings, (2.2, None, 2.1), strict=True)
    ]
    tuned = Tuned(rates=[0.01, 0.02], chosen=0.01, at_edge=False, setting=settings[2], trials=trials)
    suite = Suite().arch("a", LOSSES, {"rung": 0}, tuned=tuned).run(1000, 2.1, "tune", 0.01)
    report = Report(suite.arch("a", LOWER, {"rung": 1}, tuned=tuned.model_copy(update={"at": {"rung": 0}})))
    assert report.column("tuning", "Chosen model.init_std") == ["0.04", "0.04"]
    assert report.column("tuning", "Notes")[1] == "tuned at rung 0"
    assert report.column("trials", "Validation loss") == ["2.200", "unfinished", "2.100"]
    assert "Tuned at the smallest size." in report.tables["comparison"].caption
    assert {panel.x_label for panel in report.figures["tuning"].panels} == set(settings[0])


def test_looks_are_in_the_methods():
    suite = Suite(seeds=list(range(6)), analysis=Analysis(looks=[3, 6]))
    report = Report(suite.arch("a", [*LOSSES, 2.3, 2, 2.1]).arch("b", [*LOWER, 1.8, 1.5, 1.6]))
    assert "came after 3 and 6 seeds" in report.methods()


def test_the_report_holds_what_a_rerun_needs():
    source = "[arch.a]  # ``` </pre>\n"
    report = Report(Suite(suite="my idea", source=source, code={"model.py": "f00d"}).arch("a", [2]))
    facts = dict(zip(report.column("rerun", "What"), report.column("rerun", "Value"), strict=True))
    assert facts["Command"] == "archbench run 'my idea.toml'"
    assert (facts["Commit"], facts["Versions"], facts["Your code"]) == (
        "abc123",
        "torch 2",
        "model.py, fingerprint f00d",
    )
    assert "0" * 64 in facts["Data"]
    assert f"``````toml\n{source}``````" in report.text
    assert "&lt;/pre&gt;" in report.html


def test_methods_say_which_row_or_rung_had_fewer_seeds():
    rows = Suite(analysis=Analysis(looks=[2, 3])).arch("a", LOSSES).arch("b", LOWER[:2], most_seeds=2)
    assert "limited to 2 for b." in Report(rows).methods()

    rungs = Suite(analysis=Analysis(looks=[2, 3]))
    for rung, most in enumerate([None, 2]):
        for arch, losses in (("a", LOSSES), ("b", LOWER)):
            rungs.arch(arch, losses[:most], point={"rung": rung}, most_seeds=most)
    assert "limited to 2 at rung 1." in Report(rungs).methods()
