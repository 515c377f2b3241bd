import pytest

from harness import InputError
from harness.suite.load import built_in_suites, load_suite

CLAIM = "[[claim]]\ntext = ''\nsource = ''\nscale = ''\narch = 'a'\ntest = 'above'\nthreshold = 1\n"
ARCH = "\n[arch.a]\npreset = 'mhc'\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sedes = [0]" + ARCH, ["sedes", "'seeds'"]),
        ("[train]\nstpes = 3" + ARCH, ["train.stpes", "'steps'"]),
        ("[train]\nsteps = 0" + ARCH, ["train.steps", "greater than 0"]),
        ("[train]\nsteps = 2.5" + ARCH, ["train.steps", "2.5"]),
        ("[train]\nlr = nan" + ARCH, ["train.lr", "finite"]),
        ("[train]\nschedule = 'cosin'" + ARCH, ["train.schedule", "'cosine'"]),
        ("[train]\nbatch = 2\naccumulate = 3" + ARCH, ["batch of 2", "3 ways"]),
        ("[train]\ncuda_graph = true" + ARCH, ["cuda_graph", "CPU"]),
        ("metrics = ['flop']" + ARCH, ["metrics", "'flops'"]),
        ("baseline = 'aa'" + ARCH, ["baseline", "'a'"]),
        ("seeds = [1, 1]" + ARCH, ["seeds", "twice"]),
        ("[tune]\nlr = [0.1, 0.2]\nseeds = [0]" + ARCH, ["tune.seeds", "fresh"]),
        ("[model]\nwidht = 8" + ARCH, ["model.widht", "'width'"]),
        ("[model]\nwidth = 10\nheads = 4" + ARCH, ["arch.a", "multiple of heads"]),
        ("[model]\ndepth = 1e9" + ARCH, ["depth", "2,000"]),
        ("[cost]\nwidht = 8" + ARCH, ["cost.widht", "'width'"]),
        ("[cost]\nproceses = 8" + ARCH, ["cost.proceses", "'processes'"]),
        ("[task]\nkind = 'lmm'" + ARCH, ["task", "'lm'"]),
        ("[task]\ncontxt = 4" + ARCH, ["task", "contxt", "'context'"]),
        ("[task]\ndata = 'gone.txt'" + ARCH, ["task", "gone.txt"]),
        ("[sweep]\ndepth = [1, 2]" + ARCH, ["sweep.depth", "model.depth"]),
        ("[sweep]\nmodel.dept = [1, 2]" + ARCH, ["sweep.model.dept", "'depth'"]),
        ("[sweep]\ntrain.lr = 0.1" + ARCH, ["sweep.train.lr", "list"]),
        (f"[sweep]\ntrain.steps = {[*range(1, 999)]}\ntrain.batch = {[*range(1, 999)]}" + ARCH, ["100,000"]),
        (ARCH + "straems = 2", ["arch.a", "straems", "'streams'"]),
        (ARCH + "streams = -1", ["arch.a", "streams", "greater than 0"]),
        (ARCH + "kernel = 'fuse'", ["arch.a", "kernel", "'fused'"]),
        (ARCH + "wiring = 'mch'", ["arch.a", "wiring", "'mch'"]),
        (ARCH + "factory = 'x.py:f'", ["arch.a", "only one"]),
        ("[arch.a]\npreset = 'densformer'", ["arch.a.preset", "'denseformer'"]),
        ("[arch.densformer]", ["arch.densformer", "'denseformer'"]),
        ("[arch.a]\nfactory = 'gone.py:build'", ["arch.a", "gone.py"]),
        ("[arch.a]\nfactory = 'mine.py:biuld'", ["arch.a", "'build'"]),
        ("[arch.a]\nfactory = 'mine.py:build'\noptions = { hiden = 1 }", ["arch.a", "'hidden'"]),
        ("title = 'no architectures'", ["arch", "required"]),
        ("title = ", ["TOML"]),
        ("[analysis]\nmetric = 'test_los'" + ARCH, ["analysis", "'test_loss'"]),
        (ARCH + CLAIM + "metric = 'gain_backward'", ["claim.0", "gain_backward"]),
        (ARCH + CLAIM + "metric = 'params'\nwhere = { model.depth = 3 }", ["claim.0", "model.depth"]),
        ("[train]\nlr = true" + ARCH, ["train.lr", "not numbers"]),
        ("[train]\nranks = 5000" + ARCH, ["train.ranks", "256"]),
        (ARCH + "depth = true", ["arch.a", "depth", "not numbers"]),
        (ARCH + "backbone = 2020-01-01", ["2020-01-01", "date"]),
        ("[arch.gmlp-small]\nwidth = 16", ["arch.gmlp-small", "needs a preset"]),
        pytest.param("#" * 1_000_001, ["1,000,000 bytes"], id="huge"),
    ],
)
def test_a_bad_suite_is_refused_before_anything_runs(project, cli, text, words):
    (project / "mine.py").write_text("def build(vocab, context, hidden=1): ...")
    task = "" if "[task]" in text else "\n[task]\ndata = 'text.txt'"
    (project / "bad.toml").write_text(text + task)
    status, out, err = cli("run", "bad.toml", "--device", "cpu")
    assert (status, out) == (2, "")
    for word in ["bad.toml", *words]:
        assert word in err
    assert not (project / "results").exists()


def test_a_suite_as_people_write_it_has_the_same_cells(project, cells_of, monkeypatch):
    clean = "metrics = ['loss']\n[task]\ndata = 'text.txt'\n[train]\nsteps = 1000\n[arch.a]\npreset = 'mhc'\nwidth = 16"
    (project / "clean.toml").write_text(clean)
    typed = clean.replace("1000", "1e3").replace("mhc", "mHC").replace("loss", "Loss").replace("16", "16.0")
    (project / "typed é.toml").write_bytes(b"\xef\xbb\xbf" + typed.replace("\n", "\r\n").encode())
    expected = cells_of("clean.toml")[0][0].id
    monkeypatch.chdir("/")
    assert cells_of(project / "typed é.toml")[0][0].id == expected


def test_an_unknown_suite_names_the_nearest():
    with pytest.raises(InputError, match="did you mean 'bench'"):
        load_suite("bnech")


def test_a_name_cannot_steer_a_path(tiny):
    with pytest.raises(InputError, match="cannot name"):
        load_suite(tiny(), name="../elsewhere")


@pytest.mark.parametrize("name", built_in_suites())
def test_built_in_suites_load(name):
    assert load_suite(name).suite.title
