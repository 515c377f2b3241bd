"""Checkpoints of a run in progress. They hold tensors and plain data, and loading one executes nothing."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from harness.store.folder import atomic
from harness.train.step import Stepper


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    stamp: str  # of the code and options; a checkpoint with another stamp is not resumed

    def save(self, stepper: Stepper, step: int, history: dict[str, Any]) -> None:
        optimizers = [optimizer.state_dict() for optimizer in stepper.optimizers]
        state = {"stamp": self.stamp, "step": step, "history": history, "optimizers": optimizers}
        with atomic(self.path) as file:
            try:
                torch.save(state | {"model": stepper.model.state_dict()}, file)
            except RuntimeError as error:  # torch hides a full disk behind an assertion of its own
                raise error.__context__ or error from None

    def restore(self, stepper: Stepper) -> tuple[int, dict[str, Any]]:
        """Load the weights and optimisers. Returns the step and the history: 0 and nothing for a fresh run."""
        if not self.path.exists():
            return 0, {}
        try:
            state = torch.load(self.path, map_location=stepper.device, weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
            raise ValueError(f"checkpoint {self.path} is damaged; delete it to train this cell afresh") from error
        if state["stamp"] != self.stamp:
            return 0, {}
        stepper.model.load_state_dict(state["model"])
        for optimizer, saved in zip(stepper.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        return state["step"], state["history"]
