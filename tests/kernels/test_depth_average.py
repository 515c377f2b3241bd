import pytest
import torch

from harness.kernels.choice import reference_only
from harness.kernels.depth_average import depth_average


def problem(count, shape, dtype):
    torch.manual_seed(count)
    sources = [torch.randn(shape).to(dtype).transpose(0, 1).requires_grad_() for _ in range(count)]
    return torch.randn(count, requires_grad=True), sources, torch.randn(sources[0].shape).to(dtype)


def assert_is_the_sum(average, weight, sources, cotangent):
    out = average(weight, sources)
    results = [out, *torch.autograd.grad(out, [weight, *sources], cotangent)]
    w, g, exact = weight.double(), cotangent.double(), [source.double() for source in sources]
    truths = [sum(a * x for a, x in zip(w, exact, strict=True)), torch.stack([(g * x).sum() for x in exact])]
    assert out.dtype == sources[0].dtype
    for result, truth in zip(results, [*truths, *(a * g for a in w)], strict=True):
        # One rounding to bf16 is within 2^-8 of every element; a sum kept in bf16 would not be.
        rtol = 2**-8 if result.dtype == torch.bfloat16 else 1e-5
        torch.testing.assert_close(result.double(), truth, rtol=rtol, atol=1e-5 * truth.abs().max().item())


@pytest.mark.parametrize("kernel", ["reference", "fused"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("count", "shape"), [(1, (2, 3, 5)), (31, (8, 32, 32)), (3, (2, 129, 256))])
def test_is_the_weighted_sum_under_autocast(kernel, dtype, count, shape):
    def average(weight, sources):
        with torch.autocast("cpu", torch.bfloat16):
            return depth_average(weight, sources, kernel)[0]

    assert_is_the_sum(average, *problem(count, shape, dtype))


def test_compiles_as_one_graph():
    average = torch.compile(lambda w, xs: depth_average(w, xs, "fused")[0], backend="aot_eager", fullgraph=True)
    assert_is_the_sum(average, *problem(3, (2, 3, 5), torch.float32))


def test_has_a_second_derivative():
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (2, (2, 3), (2, 3))]
    assert torch.autograd.gradgradcheck(lambda w, *xs: depth_average(w, list(xs), "fused")[0], inputs)


@pytest.mark.parametrize(("kernel", "copies"), [("reference", True), ("fused", False)])
def test_only_the_reference_keeps_a_copy_of_the_history(kernel, copies):
    weight, sources, _ = problem(5, (2, 3, 5), torch.float32)
    kept = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.add(t.data_ptr()) or t, lambda t: t):
        depth_average(weight, sources, kernel)
    assert bool(kept - {tensor.data_ptr() for tensor in (weight, *sources)}) == copies


def test_names_its_kernel():
    weight, sources, _ = problem(2, (2, 3), torch.float32)
    assert depth_average(weight, sources, "auto")[1] == "torch"
    with reference_only():
        assert depth_average(weight, sources, "fused")[1] == "reference"
