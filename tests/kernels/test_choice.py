import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import harness.kernels
from harness.errors import InputError
from harness.kernels import cpu, reference
from harness.kernels.choice import choose, kernels_used, reference_only
from harness.models.wiring.mhc import MHC


@pytest.mark.parametrize("kernel", ["auto", "fused"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_where_supported(kernel, dtype):
    x = torch.zeros(1, 8, 2, dtype=dtype)
    assert choose(kernel, x) is cpu
    assert choose("reference", x) is reference
    assert choose(kernel, x.to("meta")) is reference
    with reference_only():
        assert choose(kernel, x) is reference
    assert choose(kernel, x) is cpu


@pytest.mark.parametrize(
    ("streams", "dtype", "reason"), [(9, torch.float32, "9 streams"), (4, torch.double, "float64")]
)
def test_unsupported_is_recorded_or_refused(streams, dtype, reason):
    x = torch.ones(1, streams, 2, dtype=dtype)
    layer = MHC(nn.Identity(), 2, streams).to(dtype)
    layer(x)
    assert kernels_used(layer) == ["reference"]
    with pytest.raises(InputError, match=reason):
        choose("fused", x)


def test_export_traces_the_reference():
    layer, x = MHC(nn.Identity(), 2, rounds=2), torch.randn(3, 4, 2)
    torch.testing.assert_close(torch.export.export(layer, (x,), strict=False).module()(x), layer(x))


def test_a_misspelt_kernel_is_refused():
    with pytest.raises(InputError, match="unknown kernel 'fuse'"):
        choose("fuse", torch.zeros(1, 4, 2))


def test_the_gpu_module_decides_for_cuda(monkeypatch):
    x, gpu = SimpleNamespace(is_meta=False, is_cuda=True), SimpleNamespace(unavailable=lambda x: None)
    monkeypatch.setattr(harness.kernels, "gpu", gpu, raising=False)
    assert choose("auto", x) is gpu
    gpu.unavailable = lambda x: "no Triton"
    assert choose("auto", x) is reference
    with pytest.raises(InputError, match="no Triton"):
        choose("fused", x)


def test_the_compilers_are_imported_only_when_needed():
    code = "import sys, harness.models.wiring.mhc; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
