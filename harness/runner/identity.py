"""Make the cells of a design. What goes into a cell's `spec` decides when a stored result can be used again."""

from dataclasses import asdict, dataclass
from typing import Any

from harness.registry import METRICS
from harness.runner.architecture import Architecture
from harness.runner.cell import Cell, Subject
from harness.runner.code import code_of
from harness.runner.designs import Design
from harness.runner.measure import costing, counting, training
from harness.store.folder import finite
from harness.store.format import Json, Kind, Machine
from harness.suite.load import Source
from harness.suite.options import with_defaults, without_defaults
from harness.suite.spec import COST_METRICS, COUNT_METRICS, Train

NO_EFFECT = {"checkpoint_every", "tensorboard"}
AFFECT_COST = {"batch", "optimizer", "clip", "accumulate", "precision", "compile", "cuda_graph"}


@dataclass(frozen=True)
class CellMaker:
    source: Source
    machine: Machine
    torch_version: str

    def count(self, design: Design) -> Cell:
        model, batch = design.model, design.train.batch
        spec, resolved = _model_fields(model)
        subject = Subject(model.given, model.geometry, Train(batch=batch))
        metrics = tuple(name for name in COUNT_METRICS if name in self.source.suite.metrics)
        own = {"batch": batch, "flops": "flops" in metrics}
        code = self._code([counting.__name__]) | model.code("meta")
        return self._cell("count", f"count {design.title}", spec | own, resolved | own, code, subject, metrics=metrics)

    def train(self, design: Design, seed: int, *, trial: bool = False) -> Cell:
        suite, task, recipe = self.source.suite, design.task, design.train
        assert task is not None
        probes = () if trial else tuple(sorted(set(suite.metrics) - {*COUNT_METRICS, *COST_METRICS, "loss"}))
        own = {"data": task.data["sha256"], "seed": seed, "device": self.machine.device, "probes": probes}
        own |= {"trial": trial, "check_causal": design.check_causal}
        spec, resolved = _model_fields(design.model)
        spec |= {"task": task_fields(design, without_defaults), "train": _recipe(recipe, exclude_defaults=True)}
        resolved |= {"task": task_fields(design, with_defaults), "train": _recipe(recipe)}
        users = [METRICS[name].__module__ for name in probes if name in list(METRICS)]
        return self._cell(
            "train",
            f"{design.title} lr={recipe.lr:g}" if trial else f"{design.title} seed={seed}",
            spec | own,
            resolved | own,
            self._code([training.__name__, type(task).__module__, *users]) | design.model.code(self.machine.device),
            Subject(design.model.given, design.model.geometry, recipe),
            metrics=probes,
            threads=recipe.threads,
            data_folder=self.source.folder,
            task=design.task_options,
            data=finite(task.data),
            seed=seed,
            trial=trial,
            check_causal=design.check_causal,
        )

    def cost(self, design: Design, baseline: Design | None, threads: int, metrics: tuple[str, ...]) -> Cell:
        """Time and memory of designs that already have the shape and the batch to be measured."""
        cost = self.source.suite.cost
        own = {"machine": self.machine.key, "torch": self.torch_version, "threads": threads, "metrics": metrics}
        processes = cost.processes if "throughput" in metrics else 1
        own |= {"processes": processes, "repeats": cost.repeats}
        spec, resolved, subject = _cost_fields(design)
        code = self._code([costing.__name__]) | design.model.code(self.machine.device)
        against = None
        if baseline and "throughput" in metrics:
            spec["baseline"], resolved["baseline"], against = _cost_fields(baseline)
            code |= baseline.model.code(self.machine.device)
        return self._cell(
            "cost",
            f"cost {design.title}",
            spec | own,
            resolved | own,
            code,
            subject,
            metrics=metrics,
            threads=threads,
            baseline=against,
            processes=processes,
            repeats=cost.repeats,
        )

    def _code(self, modules: list[str]) -> dict[str, str]:
        return code_of(modules, self.source.folder)

    def _cell(
        self, kind: Kind, title: str, spec: Json, resolved: Json, code: dict[str, str], subject: Subject, **rest: Any
    ) -> Cell:
        suite, device = self.source.suite, "cpu" if kind == "count" else self.machine.device
        place = (device, self.source.folder, suite.plugins, suite.timeout_s)
        return Cell(kind, title, finite(spec), finite(resolved), code, subject, *place, **rest)


def task_fields(design: Design, select: Any) -> Json:
    """The task's options, chosen by `select`, without paths."""
    if design.task is None:
        return {}
    options = select([type(design.task)], design.task_options)
    return {name: value for name, value in options.items() if name not in design.task.path_options}


def _model_fields(model: Architecture) -> tuple[Json, Json]:
    geometry = asdict(model.geometry)
    spec = {"model": model.identity(), "geometry": {name: value for name, value in geometry.items() if value}}
    return spec, {"model": model.resolved(), "geometry": geometry}


def _cost_fields(design: Design) -> tuple[Json, Json, Subject]:
    recipe = Train(**design.train.model_dump(include=AFFECT_COST))
    spec, resolved = _model_fields(design.model)
    spec["train"] = recipe.model_dump(mode="json", exclude_defaults=True)
    resolved["train"] = recipe.model_dump(mode="json", include=AFFECT_COST)
    return spec, resolved, Subject(design.model.given, design.model.geometry, recipe)


def _recipe(recipe: Train, exclude_defaults: bool = False) -> Json:
    return recipe.model_dump(mode="json", exclude=NO_EFFECT, exclude_defaults=exclude_defaults)
