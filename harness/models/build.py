"""From a flat table of options to a model."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from harness.errors import InputError
from harness.models.geometry import Geometry
from harness.models.site import Site, Sublayer
from harness.models.wiring.base import Wiring
from harness.registry import BACKBONES, MIXERS, WIRINGS, pick

DEFAULT_BACKBONE = {"tokens": "tokens", "images": "patches", "pairs": "encoder-decoder"}


def parts_of(options: Mapping[str, Any], geometry: Geometry) -> list[Callable[..., Any]]:
    """The classes that a model is made of; between them they take all of its options but `backbone`."""
    backbone = BACKBONES[options.get("backbone", DEFAULT_BACKBONE[geometry.inputs])]
    if backbone.inputs != geometry.inputs:
        name = options["backbone"]
        raise InputError(f"backbone {name!r} reads {backbone.inputs}, but the task has {geometry.inputs}")
    names = (*options.get("block", Site.block), *getattr(backbone, "own_mixers", ()))
    mixers = [MIXERS[name] for name in names]
    return [backbone, Site, WIRINGS[options.get("wiring", Site.wiring)], *mixers]


def build(options: Mapping[str, Any], geometry: Geometry, seed: int = 0) -> nn.Module:
    """Build a model. Each sublayer draws from its own seed, so wirings that share a branch share its weights."""

    def stack(site: Site, name: str = "stack") -> Wiring:
        def block(index: int, **changes: Any) -> list[Sublayer]:
            start, end = site.span
            reached = start + (end - start) * min(1, (index + 1) / site.depth)
            here = replace(site, **{"stochastic_depth": site.stochastic_depth * reached, **changes})
            return [sublayer(here, f"{name}/{index}/{i}", mixer) for i, mixer in enumerate(site.block)]

        wiring = WIRINGS[site.wiring]
        with seeded(seed, name):
            return wiring(site, block, **pick(wiring, options))

    def sublayer(site: Site, place: str, name: str) -> Sublayer:
        mixer = MIXERS[name]
        with seeded(seed, place):
            layer = Sublayer(site, mixer(site, **pick(mixer, options)))
        if site.padded and "mask" not in layer.wanted and not getattr(mixer, "pointwise", False):
            raise InputError(
                f"mixer {name!r} cannot mask padding: its forward takes no `mask`, and it is not marked `pointwise`"
            )
        return layer

    backbone = parts_of(options, geometry)[0]
    site = Site(geometry.context, geometry.causal, **pick(Site, options))
    with seeded(seed, "backbone"):
        return backbone(geometry, site, stack, **pick(backbone, options))


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Give a stretch of code a random stream of its own, and leave the surrounding one untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(zlib.crc32(f"{seed}/{purpose}".encode()))
        yield
