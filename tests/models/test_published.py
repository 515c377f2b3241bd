"""Sizes of published models, against timm's and torchvision's counts and against closed forms."""

import pytest
import torch

from harness.metrics.flops import forward_flops
from harness.models.build import build
from harness.models.geometry import Geometry
from harness.models.presets import PRESETS

GPT2_MACS = 1024 * (12 * (12 * 768**2 + 2 * 1024 * 768) + 768 * 50257)
BASE_MACS = 64 * (6 * (28 * 512**2 + 6 * 64 * 512) + 512 * 37000)
DENSEFORMER_MACS = 256 * (48 * (12 * 768**2 + 2 * 256 * 768) + 768 * 50304 + 1224 * 768)
SIZES = {
    "gmlp-ti": (5_867_328, 1_328_989_184),
    "gmlp-s": (19_422_656, 4_392_060_928),
    "gmlp-b": (73_075_392, 15_720_452_096),
    "deit-ti": (5_717_416, 1_253_683_200),
    "deit-s": (22_050_664, 4_598_882_304),
    "deit-b": (86_567_656, 17_563_828_224),
    "mixer-b16": (59_880_472, 12_601_767_936),
    "resmlp-12": (15_350_872, 3_009_739_776),
    "resnet-18": (11_689_512, pytest.approx(1.814e9, abs=5e5)),
    "resnet-50": (25_557_032, pytest.approx(4.089e9, abs=5e5)),
    "resnet-20": (269_722, 40_551_040),
    "resnet-110": (1_727_962, 252_887_680),
    "densenet-121": (7_978_856, pytest.approx(2.834e9, abs=5e5)),
    "densenet-bc-100": (769_162, 287_929_692),
    "gpt2-small": (124_439_808, GPT2_MACS),
    "transformer-base": (63_082_496, BASE_MACS),
    "denseformer-48": (pytest.approx(378.45e6, abs=5e3), DENSEFORMER_MACS),
}


def on_meta(options, geometry):
    with torch.device("meta"):
        return build(options, geometry)


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.geometry])
def test_published_preset(name):
    preset = PRESETS[name]
    model = on_meta(preset.options, preset.geometry)
    assert (size(model), forward_flops(model, preset.geometry.example(1).to("meta").inputs) // 2) == SIZES[name]


def test_projection_shortcuts_of_resnet_20():
    preset = PRESETS["resnet-20"]
    assert size(on_meta(preset.options | {"shortcut": "project"}, preset.geometry)) == 272_474


def test_nanogpt():
    options = {"width": 128, "depth": 4, "positions": "learned", "tied": True}
    assert size(on_meta(options, Geometry("tokens", 65, context=64, causal=True))) == 804_096


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({"wiring": "hc", "dynamic": False, "width": 2048, "depth": 16}, 768),  # OLMo-1B, in the HC paper
        ({"wiring": "hc", "width": 2048, "depth": 16}, 394_048),
        ({"wiring": "mhc", "width": 2560, "depth": 1}, 2 * 245_787),
        ({"wiring": "denseformer", "depth": 12}, 12 * (12 + 3) // 2),
    ],
)
def test_parameters_that_a_wiring_adds(options, added):
    geometry = Geometry("tokens", 8, context=4, causal=True)
    assert size(on_meta(options, geometry)) - size(on_meta(options | {"wiring": "residual"}, geometry)) == added
