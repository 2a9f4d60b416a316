"""gemm and gemm_: BLAS semantics, and float32 accuracy on the tensor cores."""

import pytest
import torch
from support import assert_equal, poison_free_memory, random_dense
from tile_support import KERNELS, assert_matmul, gemm, gemm_, stored

LARGE = (1100, 520, 2100)  # enough for the rule to pick our own kernel


def _operands(shape, device, dtype=torch.float32):
    m, k, n = shape
    return [random_dense(*each, device=device, dtype=dtype) for each in ((m, k), (k, n), (m, n))]


def _own(a, b, c=None, kernel="pipelined", **scales):
    return torch.ops.spmm._tile_tuned(a, b, c, skips=False, kernel=kernel, **scales)


@pytest.mark.parametrize(
    "ways", ["nnn", "ntt", "tnt", "ttn", ("unaligned", "n", "spaced")], ids=str
)
@pytest.mark.parametrize(
    "shape", [(0, 4, 4), (4, 0, 4), (1, 1, 1), (70, 130, 1), (1, 90, 33), LARGE], ids=str
)
def test_scaling_transposes_and_padding(device, ways, shape):
    plain = _operands(shape, device)
    a, b, c = (stored(each, way) for each, way in zip(plain, ways, strict=True))
    poison_free_memory(device, c.numel())
    assert_matmul(gemm(a, b), a, b)
    assert_matmul(gemm(a, b, c, alpha=-2, beta=0.5), a, b, input=c, alpha=-2, beta=0.5)
    padding = int(c._base.isnan().sum())
    assert gemm_(c, a, b, alpha=3, beta=2) is c
    assert_matmul(c, a, b, input=plain[2], alpha=3, beta=2)
    assert int(c._base.isnan().sum()) == padding


def test_every_dtype_and_a_broadcast_c(device, dtype):
    a, b, c = _operands((70, 130, 90), device, dtype)
    for input in (c[0], c[:, :1], c[0, 0]):
        assert_matmul(gemm(a, b, input, beta=2), a, b, input=input, beta=2)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("way", "nt")
def test_every_kernel_scales(precision, kernel, way):
    a, b, c = (stored(each, way) for each in _operands((70, 130, 270), "cuda", precision))
    assert_matmul(_own(a, b, c, kernel, alpha=-2, beta=3), a, b, input=c, alpha=-2, beta=3)


@pytest.mark.parametrize("shape", [(5, 6, 7), LARGE], ids=str)
def test_a_zero_scale_ignores_its_operands(device, shape):
    a, b, c = _operands(shape, device)
    assert_matmul(gemm_(torch.full_like(c, torch.nan), a, b, alpha=2), a, b, alpha=2)
    a[0, 0] = torch.nan
    assert_equal(gemm(a, b, c, alpha=0, beta=2), 2 * c)
    assert_equal(gemm(a, b, alpha=0), torch.zeros_like(c))


@pytest.mark.parametrize("size", [9, 1536])
def test_c_may_be_an_operand(device, size):
    a = random_dense(size, size, device=device)
    c = a.clone()
    assert_matmul(gemm_(c, c, c.t(), beta=1), a, a.t(), input=a)


DRAWS = {
    "normal": torch.randn,
    "positive": torch.rand,
    "wide": lambda *shape: torch.randn(shape) * 10 ** (4 * torch.randn(shape)).clamp(-12, 12),
}


@pytest.mark.cuda
@pytest.mark.parametrize("inner", [65, 128, 1000, 16_384])
@pytest.mark.parametrize("draw", DRAWS)
def test_the_error_is_at_most_twice_sgemms(draw, inner):
    a, b = DRAWS[draw](1024, inner).cuda(), DRAWS[draw](inner, 1024).cuda()
    exact, scale = a.double() @ b.double(), a.double().abs() @ b.double().abs()
    ours, theirs = (((each - exact) / scale).abs() for each in (_own(a, b), a @ b))
    assert ours.max() <= 2 * theirs.max()
    assert ours.norm() <= 2 * theirs.norm()


@pytest.mark.cuda
@pytest.mark.parametrize("scale", [1, 1e-30, 1e-36, 1e-41, 3.4e38])
def test_splitting_keeps_every_bit(scale):
    a = (torch.rand(40, 128, device="cuda") / 2 + 0.5) * scale
    a[0, 0] = scale
    assert_equal(_own(a, torch.eye(128, device="cuda")), a)
    assert_equal(_own(torch.eye(128, device="cuda"), a.t()), a.t())


def test_inf_and_nan_are_as_in_mm(device):
    a, b, c = (each.round() for each in _operands(LARGE, device))
    a[3, 7], a[700, 9], b[100, 2099], b[5, 0] = torch.inf, torch.nan, -torch.inf, torch.inf
    a[900, :2], b[:2] = 2.0**127, 1  # overflows
    expected = torch.addmm(c, a, b)
    assert_equal(gemm_(c, a, b, beta=1), expected)


@pytest.mark.cuda
def test_padded_operands_are_not_copied():
    a, b, c = (stored(each, "t") for each in _operands(LARGE, "cuda"))
    gemm_(c, a, b)
    torch.cuda.reset_peak_memory_stats()
    gemm_(c, a, b)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 1 << 14


def test_bad_input(device):
    a, b, c = _operands((4, 5, 6), device)
    before = c.clone()
    for call, message in [
        (lambda: gemm(a, a), r"spmm::gemm: expected b to have 5 rows"),
        (lambda: gemm(a, b, beta=1), "expected a c where beta is not 0"),
        (lambda: gemm(a, b, a), r"c to broadcast to the result's shape \[4, 6\]"),
        (lambda: gemm(a, b, alpha=1j), "alpha to be real"),
        (lambda: gemm_(c[0], a, b), r"spmm::gemm_: expected c to have the result's shape"),
        (lambda: gemm_(c, a.double(), b.double()), "c to have the dtype of a"),
        (lambda: gemm_(c[:1].expand(4, 6), a, b), "each element of c to have its own memory"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    assert_equal(c, before)


def test_pytorch_features(device):
    a, b, c = _operands((4, 5, 6), device)
    torch.library.opcheck(gemm, (a, b, c), {"beta": 2})
    torch.library.opcheck(torch.ops.spmm._gemm_into, (c, a, b, 2, 3))
    target, version = c.clone(), c._version
    compiled = torch.compile(lambda c: gemm_(c, a, b, beta=1) + 0, fullgraph=True)
    for result in (compiled(target), target):
        assert_matmul(result, a, b, input=c)
    with torch.autocast(device, dtype=torch.bfloat16):
        assert gemm(a, b).dtype == torch.bfloat16
        gemm_(c, a, b)
    assert_matmul(c, a, b)
    assert c._version > version
    with pytest.raises(RuntimeError, match="forward only"):
        gemm_(c, a.requires_grad_(), b).sum().backward()
