"""Seed every generator that a model might draw from."""

import random

import numpy as np
import torch


def seed_step(device: torch.device, entropy: list[int]) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    seed_other_generators(seed)


def seed_other_generators(seed: int) -> None:
    """Our models use only torch's; users' may not."""
    random.seed(seed)
    np.random.seed(seed)
