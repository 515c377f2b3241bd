"""The Triton kernels against the float64 reference: on CUDA, or on the CPU with TRITON_INTERPRET=1.

Triton reads that variable on import, so without a GPU test_gpu_offline.py runs this file in a process of its own.
"""

import copy
import os

import pytest
import torch
from torch import nn

from harness.kernels import gpu, reference
from harness.kernels.gpu import check, ops
from harness.models.wiring.hc import HC
from harness.models.wiring.mhc import MHC
from harness.models.wiring.streams import StreamWiring

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETED and not torch.cuda.is_available():
    pytest.skip("needs CUDA or Triton's interpreter", allow_module_level=True)
pytest.importorskip("triton")

DEVICE = "cpu" if INTERPRETED else "cuda"
FP32, BF16 = torch.float32, torch.bfloat16
RESULTS = ["branch input", "output", "post", "res", "d_y", "d_x", "d_parameter 1", "d_parameter 2", "d_parameter 3"]
cuda_only = pytest.mark.skipif(INTERPRETED, reason="needs CUDA")


@pytest.fixture(autouse=True)
def setting(monkeypatch):
    torch.manual_seed(0)
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, False
    monkeypatch.setattr(check, "_verdicts", {})
    if INTERPRETED:
        monkeypatch.setattr(check, "TOKENS", 2)  # the interpreter is slow
        monkeypatch.setattr("harness.kernels.gpu.launch.MIN_STEPS", 2)
        mend_interpreter(monkeypatch)
    yield
    torch.backends.cuda.matmul.allow_tf32 = before


def mend_interpreter(monkeypatch):
    """Triton 3.6's interpreter truncates to bf16 where a GPU rounds, and multiplies bf16 matrices as integers."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder = interpreter.InterpreterBuilder
    cast, dot, patch = builder.cast_impl, builder.create_dot, interpreter._patch_lang

    def rounding_cast(self, source, target):
        if (source.dtype.scalar, target.scalar) == (tl.float32, tl.bfloat16):
            bits = torch.tensor(source.data).bfloat16().view(torch.uint16).numpy()
            return interpreter.TensorHandle(bits, tl.bfloat16)
        return cast(self, source, target)

    def widening_dot(self, a, b, *others):
        return dot(self, cast(self, a, tl.float32), cast(self, b, tl.float32), *others)

    def call(self, *args, **kwargs):  # it also sets itself up anew for every tl.sum, which is most of its time
        if tl.core.is_builtin(tl.core.arange):
            patch(self.fn)
        return self.rewrite()(*args, **kwargs)

    monkeypatch.setattr(builder, "cast_impl", rounding_cast)
    monkeypatch.setattr(builder, "create_dot", widening_dot)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)


def problem(kind, m, n, d, dtype=FP32, scale=1.0, rounds=3):
    """The name of a read, and [y, d_input, d_out, x, *parameters]."""
    p = (n + 2) * n
    parameters = {
        "mhc": [torch.randn(n * d, p) / (n * d) ** 0.5, scale * torch.tensor([0.7, -1.1, 1.3]), torch.randn(p), rounds],
        "hc": [scale * torch.randn(d, n + 2) / d**0.5, torch.tensor([0.6, -0.9]), torch.randn(n, n + 2)],
        "static": [None, None, torch.randn(n, n + 2)],
    }[kind]
    x = torch.randn(m, n, d) * (0.5 + torch.rand(m, n, 1))  # streams of unlike size tell the two norms apart
    data = [t.to(dtype) for t in (torch.randn(m, d), torch.randn(m, d), torch.randn(m, n, d), x)]
    return "mhc_read" if kind == "mhc" else "hc_read", check._moved(data + parameters, DEVICE)


def error(found, true):
    return float((found - true).abs().max() / true.abs().max().clamp_min(1e-30))


def assert_matches(read, arguments, tolerance):
    true = check._results(getattr(reference, read), *check._moved(arguments, torch.float64))
    plain = check._results(getattr(reference, read), *arguments)
    found = check._results(getattr(gpu, read), *arguments)
    for name, ours, theirs, exact in zip(RESULTS[: len(true)], found, plain, true, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert error(ours, exact) <= max(tolerance, 2 * error(theirs, exact) if ours.dtype == FP32 else 0), name


@pytest.mark.parametrize(
    ("kind", "m", "n", "d", "dtype", "rounds"),
    [
        ("mhc", 33, 2, 20, FP32, 2),  # several blocks of tokens, and two shares of phi's gradient
        ("mhc", 3, 4, 70, FP32, 20),
        ("mhc", 2, 3, 517, FP32, 1),  # several blocks of the width in every kernel
        ("mhc", 2, 1, 7, FP32, 3),
        ("mhc", 5, 8, 9, FP32, 3),
        ("mhc", 3, 4, 70, BF16, 20),
        ("mhc", 2, 7, 19, BF16, 3),
        ("hc", 9, 3, 33, FP32, 0),
        ("hc", 1, 6, 5, FP32, 0),
        ("hc", 3, 4, 70, BF16, 0),
        ("static", 3, 5, 21, FP32, 0),
        ("static", 2, 4, 16, BF16, 0),
    ],
)
def test_outputs_and_gradients(kind, m, n, d, dtype, rounds):
    assert_matches(*problem(kind, m, n, d, dtype, rounds=rounds), 1e-5 if dtype == FP32 else 1e-2)


@pytest.mark.parametrize(
    ("kind", "dtype", "scale"), [("mhc", FP32, 100), ("mhc", BF16, 100), ("hc", FP32, 100), ("hc", FP32, 1e-4)]
)
def test_huge_and_tiny_logits(kind, dtype, scale):
    assert_matches(*problem(kind, 8, 3, 12, dtype, scale, rounds=20), 1e-5 if dtype == FP32 else 1e-2)


def test_strided_inputs_zero_streams_and_no_tokens():
    read, arguments = problem("mhc", 3, 2, 6)
    arguments[3][1] = 0
    assert_matches(read, [a.mT.contiguous().mT for a in arguments[:5]] + arguments[5:], 1e-5)
    read, arguments = problem("mhc", 0, 2, 6)
    assert not any(result.any() for result in check._results(gpu.mhc_read, *arguments))


def test_the_maps_can_be_differentiated_and_replaced():
    _, (y, _, _, x, *parameters) = problem("mhc", 2, 3, 5)
    results = []
    for module in (gpu, reference):
        _, carry = module.mhc_read(x.requires_grad_(), *parameters)
        (d_x,) = torch.autograd.grad(carry.res.square().sum() + carry.post.sum(), x, retain_graph=True)
        carry.res = carry.res.mT
        results.append((d_x, torch.autograd.grad(carry.write(y).square().sum(), x)))
    torch.testing.assert_close(*results)


def test_wrong_shapes_never_reach_a_kernel():
    _, (y, _, _, x, phi, *others) = problem("mhc", 2, 2, 5)
    with pytest.raises(ValueError, match="do not fit"):
        gpu.mhc_read(x, phi[:-1], *others)
    with pytest.raises(ValueError, match="branch output"):
        gpu.mhc_read(x, phi, *others)[1].write(y[:1])


class TritonMHC(MHC):
    def read(self, x):
        assert gpu.unavailable(x) is None
        return gpu.mhc_read(x, self.phi, self.gates, self.bias, self.rounds)


class TritonHC(HC):
    def read(self, x):
        return gpu.hc_read(x, self.weight, self.scales, self.static)


class Branch(nn.Linear):
    breaks_graph = False

    def forward(self, x):
        if self.breaks_graph:
            torch._dynamo.graph_break()
        return super().forward(x.tanh())


def stacks(width=8, n=2):
    """A stack on the kernels, and its twin on the reference."""
    twins = []
    for mhc, hc in ((TritonMHC, TritonHC), (MHC, HC)):
        torch.manual_seed(0)
        first = mhc(Branch(width, width), width, n, rounds=2, kernel="reference")
        stack = StreamWiring([first, hc(Branch(width, width), width, n, kernel="reference")], n)
        for parameter in stack.parameters():
            parameter.data += 0.3 * width**-0.5 * torch.randn_like(parameter)
        twins.append(stack.to(DEVICE))
    return twins


def step(model, x, autocast=False):
    with torch.autocast(DEVICE, BF16, enabled=autocast):
        out = model(x)
    return out.detach(), *torch.autograd.grad(out.float().square().mean(), list(model.parameters()))


@pytest.fixture
def checked(monkeypatch):
    monkeypatch.setattr(check, "_check", lambda *_: None)


@pytest.mark.parametrize("dtype", [FP32, BF16])
def test_autocast_and_recomputation(dtype, checked):
    ours, theirs = stacks()
    x = torch.randn(1, 3, 8, device=DEVICE, dtype=dtype)
    found = step(ours, x, autocast=True)
    assert (ours.layers[0].kernel_used, found[0].dtype) == ("triton", dtype)
    for pair in zip(found, step(theirs, x, autocast=True), strict=True):
        assert error(*pair) < 3e-2  # both sides round
    ours.recompute = True
    torch.testing.assert_close(step(ours, x, autocast=True), found, rtol=0, atol=0)


def test_training_follows_the_reference(checked):
    x, target = torch.randn(2, 1, 2, 8, device=DEVICE)
    curves = []
    for model in stacks():
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.02), []
        for _ in range(4 if INTERPRETED else 50):
            optimizer.zero_grad()
            losses.append((model(x) - target).square().mean())
            losses[-1].backward()
            optimizer.step()
        curves.append(torch.stack(losses))
    torch.testing.assert_close(*curves, rtol=1e-4, atol=1e-6)
    assert curves[0][-1] < curves[0][0]


@pytest.mark.parametrize("breaks_graph", [False, True])
def test_torch_compile(breaks_graph, request):
    ours, theirs = stacks()
    if breaks_graph:  # the link then crosses from one graph to the next
        ours.layers[0].branch.breaks_graph = True
        request.getfixturevalue("checked")  # the other case runs the self-check while tracing
    torch.compiler.reset()
    backend = "aot_eager" if INTERPRETED else "inductor"
    compiled = torch.compile(ours, backend=backend, fullgraph=not breaks_graph)
    x = torch.randn(1, 3, 8, device=DEVICE)
    torch.testing.assert_close(step(compiled, x), step(theirs, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["mhc", "static"])
def test_operators_declare_their_true_shapes(kind):
    _, (y, d_input, d_out, x, phi, gates, bias, *_) = problem(kind, 2, 2, 5)
    inputs, rounds = (x, phi, gates, bias.flatten()), int(kind == "mhc")
    _, maps, link, *kept = ops.read(*inputs, rounds)
    for operator, arguments in [
        (ops.read, (*inputs, rounds)),
        (ops.write, (x, y, maps, link)),
        (ops.write_backward, (x, y, maps, d_out)),
        (ops.read_backward, (*inputs, maps, *kept, d_input, maps, d_out, rounds)),
    ]:
        torch.library.opcheck(operator, arguments, test_utils="test_faketensor")


def test_the_self_check_ignores_the_callers_modes_and_runs_once(monkeypatch):
    x = torch.zeros(1, 2, 8, device=DEVICE, dtype=BF16)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(DEVICE), torch.device("meta"):
        assert gpu.unavailable(x) is None
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(check, "_check", lambda *_: "checked again")
    assert gpu.unavailable(x) is None
    torch.backends.cuda.matmul.allow_tf32 = True  # other kernels
    assert gpu.unavailable(x) == "checked again"


@pytest.mark.parametrize(("factor", "reason"), [(1.01, "differ"), (float("nan"), "differ"), (None, "do not run")])
def test_the_self_check_catches_a_wrong_gradient(monkeypatch, factor, reason):
    sound = ops.write_backward
    monkeypatch.setattr(ops, "write_backward", lambda *arguments: [factor * t for t in sound(*arguments)])
    assert reason in gpu.unavailable(torch.zeros(1, 2, 8, device=DEVICE))


@cuda_only
@pytest.mark.parametrize("kind", ["mhc", "hc", "static"])
@pytest.mark.parametrize(("n", "d"), [(4, 768), (4, 2560), (4, 4096), (8, 1000), (3, 333)])
@pytest.mark.parametrize(("dtype", "precision"), [(FP32, "ieee"), (FP32, "tf32"), (BF16, "ieee")])
def test_real_sizes_are_right_and_repeatable(kind, n, d, dtype, precision):
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    read, arguments = problem(kind, 1031, n, d, dtype, rounds=20)
    assert gpu.unavailable(arguments[3]) is None
    assert_matches(read, arguments, 1e-5 if (dtype, precision) == (FP32, "ieee") else 1e-2)
    torch.testing.assert_close(*(check._results(getattr(gpu, read), *arguments) for _ in range(2)), rtol=0, atol=0)


@cuda_only
def test_auto_picks_triton_and_a_step_replays_in_a_cuda_graph():
    model = stacks(width=64, n=4)[1]
    for layer in model.layers:
        layer.kernel = "auto"
    twin, x = copy.deepcopy(model), torch.randn(2, 50, 64, device="cuda")
    step(twin, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # capture fails on any synchronisation with the host
        found = step(model, x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(twin, x))
    assert {layer.kernel_used for layer in model.layers} == {"triton"}


@cuda_only
def test_offsets_past_32_bits():
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    _, arguments = problem("mhc", 16, 4, 4096, BF16)
    copies = 2**31 // arguments[3].numel() + 1
    large = [torch.cat([t] * copies) for t in arguments[:4]] + arguments[4:]
    found, expected = check._results(gpu.mhc_read, *large), check._results(gpu.mhc_read, *arguments)
    torch.testing.assert_close([t[-16:] for t in found[:6]], expected[:6])
