"""Expand a suite into designs, one for each architecture and point of the sweep, and check every option."""

import math
from dataclasses import dataclass, replace
from importlib import util

from harness.analysis.metrics import DECLARED_BY
from harness.errors import InputError, unknown
from harness.models.external import load_plugins
from harness.models.geometry import Geometry
from harness.models.presets import PRESETS
from harness.registry import METRICS, TASKS
from harness.runner.architecture import Architecture, Factory, HuggingFaceConfig
from harness.runner.code import forget_code
from harness.store.folder import digest, finite
from harness.store.format import Json
from harness.suite.claims import Claim
from harness.suite.limits import MAX_CELLS
from harness.suite.load import Source, blame, validate
from harness.suite.options import check_options
from harness.suite.spec import COST_METRICS, COUNT_METRICS, TRAIN_METRICS, Arch, Suite, Train
from harness.suite.sweep import axes_of, points, under
from harness.tasks.base import Task


@dataclass(frozen=True)
class Design:
    label: str
    arch: Arch
    point: Json
    preset: str | None
    model: Architecture
    task: Task | None  # None for a published model that is only counted
    task_options: Json  # with `kind`
    train: Train
    check_causal: bool
    baseline: int | None = None  # index among the suite's designs

    @property
    def title(self) -> str:
        return " ".join([self.label, *(f"{key.partition('.')[2]}={value}" for key, value in self.point.items())])


def expand(source: Source, device: str) -> tuple[list[Design], dict[str, str]]:
    """The designs, and the labels left out for want of something, with what they lack."""
    suite = source.suite
    forget_code()
    with blame(source.origin):
        with blame("plugins"):
            load_plugins(suite.plugins, source.folder)
        known = (*COUNT_METRICS, *COST_METRICS, *TRAIN_METRICS, *METRICS)
        if strays := [name for name in suite.metrics if name not in known]:
            raise InputError(f"metrics: {unknown('metric', strays[0], known)}")
        _check_size(suite)
        left_out = {label: need for label, arch in suite.arch.items() if (need := _lacking(arch, device))}
        if suite.baseline_label in left_out:
            raise InputError(f"the baseline requires {left_out[suite.baseline_label]}")
        expander = _Expander(source)
        designs = [design for label in suite.arch if label not in left_out for design in expander.designs(label)]
        if not left_out:
            expander.check_all_used()
        for index, claim in enumerate(suite.claim):
            with blame(f"claim.{index}"):
                _check_claim(claim, suite, designs)
        with blame("analysis"):
            _check_metric(suite.analysis.metric, suite)
        for design in designs:
            with blame(f"arch.{design.label}: train"):
                _check_recipe(design, device)
        return _link_baselines(designs, suite.baseline_label), left_out


def cost_options(design: Design, suite: Suite) -> Json:
    """Those of the `[cost]` table's model options that the design has."""
    return {name: value for name, value in (suite.cost.model_extra or {}).items() if name in design.model.takes()}


def cost_model(design: Design, suite: Suite) -> Architecture:
    """The design at the suite's `[cost]` shape."""
    geometry = design.model.geometry
    if suite.cost.context and geometry.context:
        geometry = replace(geometry, context=suite.cost.context)
    return replace(design.model, geometry=geometry).with_options(cost_options(design, suite)).checked()


class _Expander:
    def __init__(self, source: Source) -> None:
        self.suite, self.folder = source.suite, source.folder
        self.tasks: dict[str, Task] = {}
        self.taken: set[str] = set()  # the model options that some architecture has

    def designs(self, label: str) -> list[Design]:
        arch = self.suite.arch[label]
        distinct = {}
        for point in points(axes_of(self.suite, arch)):
            design = self._design(label, arch, point)
            distinct[digest(design.point)] = design
        return list(distinct.values())

    def check_all_used(self) -> None:
        swept = {key: None for arch in self.suite.arch.values() for key in axes_of(self.suite, arch)}
        tables = {"model": self.suite.model, "cost": self.suite.cost.model_extra, "sweep.model": under("model", swept)}
        for table, options in tables.items():
            own_keys = set(type(self.suite.cost).model_fields) if table == "cost" else set()
            if strays := [name for name in options or () if name not in self.taken]:
                raise InputError(f"{table}.{strays[0]}: {unknown('option', strays[0], self.taken | own_keys)}")

    def _design(self, label: str, arch: Arch, point: Json) -> Design:
        suite = self.suite
        preset = None if arch.factory or arch.huggingface else _preset_of(label, arch)
        with blame(f"arch.{label}.train" if arch.train else "sweep.train"):
            train = validate(Train, suite.train.model_dump(exclude_unset=True) | arch.train | under("train", point))
        task_options = suite.task | arch.task | under("task", point)
        geometry = PRESETS[preset].geometry if preset else None
        task = None
        if geometry is None or task_options or not set(suite.metrics) <= {*COUNT_METRICS, *COST_METRICS}:
            with blame(f"arch.{label}.task" if arch.task else "task"):
                task, task_options = self._task(task_options)
            geometry = task.geometry
        elif "batch" not in train.model_fields_set:
            train = train.model_copy(update={"batch": 1})  # published counts are for one example
        with blame(f"arch.{label}"):
            model = self._model(arch, preset, under("model", point), geometry)
            point = {k: v for k, v in point.items() if not k.startswith("model.") or k[6:] in model.takes()}
            check_causal = suite.check_causal if arch.check_causal is None else arch.check_causal
            design = Design(label, arch, point, preset, model, task, task_options, train, check_causal)
            with blame("cost"):
                cost_model(design, suite)
        return design

    def _model(self, arch: Arch, preset: str | None, swept: Json, geometry: Geometry) -> Architecture:
        own = arch.model_extra or {}
        if preset:
            # The structure comes first, because it decides which other options there are.
            layered = PRESETS[preset].options | self.suite.model | swept | own
            structure: Json = {name: layered[name] for name in ("backbone", "wiring", "block") if name in layered}
            model = Architecture(structure, geometry, self.folder)
            shared = layered
        else:
            shared = self.suite.model | arch.options | swept
            if arch.factory:
                model = Factory(arch.options, geometry, self.folder, arch.factory)
            else:
                model = HuggingFaceConfig.read(str(arch.huggingface), arch.options, geometry, self.folder)
        takes = model.takes()
        self.taken |= takes
        if strays := [name for name in own if name not in takes]:
            raise InputError(f"{strays[0]}: {unknown('key', strays[0], takes | set(Arch.model_fields))}")
        return model.with_options({name: value for name, value in shared.items() if name in takes} | own).checked()

    def _task(self, options: Json) -> tuple[Task, Json]:
        kind = str(options.get("kind", "lm")).lower()
        checked = check_options([TASKS[kind]], {name: value for name, value in options.items() if name != "kind"})
        key = digest([kind, finite(checked)])
        if key not in self.tasks:
            self.tasks[key] = TASKS[kind](self.folder, **checked)
        return self.tasks[key], {"kind": kind} | checked


def _preset_of(label: str, arch: Arch) -> str:
    name = (arch.preset or label).lower()
    if name in PRESETS:
        return name
    if arch.preset:
        raise InputError(f"arch.{label}.preset: {unknown('preset', name, PRESETS)}")
    # A label such as `gmlp-small`, or a misspelt preset, must not quietly become a Transformer.
    structured = {"wiring", "block", "backbone"} & set(arch.model_extra or ())
    misleading = name.startswith(tuple(set(PRESETS) - {"transformer"})) or not arch.model_dump(exclude_unset=True)
    if misleading and not structured:
        raise InputError(f"arch.{label}: needs a preset or a factory; {unknown('preset', label, PRESETS)}")
    return "transformer"


def _lacking(arch: Arch, device: str) -> str | None:
    def present(need: str) -> bool:
        return device == "cuda" if need == "cuda" else util.find_spec(need.partition(".")[0]) is not None

    return next((need for need in arch.requires if not present(need)), None)


def _check_size(suite: Suite) -> None:
    variants = sum(math.prod(map(len, axes_of(suite, arch).values())) for arch in suite.arch.values())
    trials = (len(suite.tune.lr) + suite.tune.extend) * len(suite.tune.seeds) if suite.tune else 0
    if (cells := variants * (len(suite.seeds) + trials + 1)) > MAX_CELLS:
        raise InputError(f"this asks for about {cells:,} cells, and the limit is {MAX_CELLS:,}")


def _check_metric(metric: str | None, suite: Suite) -> None:
    measured = {name for name, word in (DECLARED_BY | {"macs": "flops"}).items() if word in suite.metrics}
    measured |= set(suite.metrics) & set(METRICS)
    if metric is not None and metric not in measured:
        raise InputError(f"metric: of those that this suite measures, {unknown('metric', metric, measured)}")


def _check_claim(claim: Claim, suite: Suite, designs: list[Design]) -> None:
    _check_metric(claim.metric, suite)
    swept = [design.point for design in designs if design.label in (claim.arch, claim.against)]
    for key, value in claim.where.items() if swept else ():
        values = [point[key] for point in swept if key in point]
        if not values:
            raise InputError(f"where: {unknown('axis', key, {name for point in swept for name in point})}")
        if value not in values:
            raise InputError(f"where: the sweep never sets {key} to {value!r}")


def _check_recipe(design: Design, device: str) -> None:
    train = design.train
    if train.batch < train.ranks * train.accumulate:
        raise InputError(f"a batch of {train.batch} cannot be split {train.ranks * train.accumulate} ways")
    obstacles = {
        "the CPU": device != "cuda",
        "Muon": train.optimizer == "muon",
        "several ranks": train.ranks > 1,
        "batches of changing shape": design.model.geometry.inputs == "pairs",
    }
    if train.cuda_graph and any(obstacles.values()):
        raise InputError(f"cuda_graph does not work with {next(name for name, met in obstacles.items() if met)}")
    if train.tensorboard and util.find_spec("tensorboard") is None:
        raise InputError("tensorboard: needs the `tensorboard` extra (pip install tensorboard)")


def _link_baselines(designs: list[Design], baseline: str) -> list[Design]:
    """Compare each design with the one baseline that agrees with it on every axis that they share."""
    candidates = [(index, design.point) for index, design in enumerate(designs) if design.label == baseline]

    def linked(design: Design) -> Design:
        agreeing = [i for i, point in candidates if all(design.point.get(k, v) == v for k, v in point.items())]
        return replace(design, baseline=agreeing[0]) if design.label != baseline and len(agreeing) == 1 else design

    return [linked(design) for design in designs]
