"""Autograd, autocast, vmap, torch.compile and torch.export."""

import io
import itertools

import pytest
import torch
from support import (
    Y,
    arrays,
    assert_equal,
    csr_addmm,
    csr_addmm_arrays,
    csr_mm,
    csr_mm_arrays,
    random_csr,
    random_dense,
    small_a,
    small_x,
)
from torch.autograd import forward_ad

import torch_spmm


class Layer(torch.nn.Module):
    def __init__(self, a, kernel=None):
        super().__init__()
        self.kernel = kernel
        for name, array in zip(("crow", "col", "values"), arrays(a), strict=True):
            self.register_buffer(name, array)

    def forward(self, x):
        product = csr_mm_arrays(
            self.crow, self.col, self.values, x, reduce="sum", kernel=self.kernel
        )
        return csr_addmm_arrays(product, self.crow, self.col, self.values, x, beta=2, alpha=-1)


@pytest.mark.parametrize("b_shape", [(4,), (4, 5), (2, 4, 5)])
def test_opcheck(device, b_shape):
    operands = (*arrays(small_a(device)), random_dense(*b_shape, device=device))
    torch.library.opcheck(csr_mm_arrays, operands, {"reduce": "mean"})
    torch.library.opcheck(
        csr_addmm_arrays, (torch.ones(1, device=device), *operands), {"beta": 0.5}
    )


def test_opcheck_of_the_autograd_registration(device):
    operands = (*arrays(small_a(device)), small_x(device).requires_grad_())
    outcome = torch.library.opcheck(
        csr_mm_arrays, operands, test_utils="test_autograd_registration"
    )
    assert outcome == {"test_autograd_registration": "SUCCESS"}


@pytest.mark.parametrize("which", ["input", "a", "b"])
def test_backward_raises(device, which):
    operands = {"input": torch.zeros(2, device=device), "a": small_a(device), "b": small_x(device)}
    operands[which].requires_grad_()
    results = [csr_addmm(*operands.values())]
    if which != "input":
        results.append(csr_mm(operands["a"], operands["b"]))
    for result in results:
        assert_equal(result.detach(), Y)
        with pytest.raises(RuntimeError, match=r"spmm::csr_(add)?mm is forward only"):
            result.sum().backward()


def test_forward_mode_differentiation_raises(device):
    x = small_x(device)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward only"):
        csr_mm(small_a(device), forward_ad.make_dual(x, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_modes(device, mode):
    outside = small_a(device).requires_grad_()
    with mode():
        for a in (outside, small_a(device)):
            result = csr_mm(a, small_x(device))
            assert_equal(result, Y)
            assert not result.requires_grad
        assert_equal(torch_spmm.mm(torch.eye(3, device=device), outside), small_a().to_dense())


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("given", [torch.float32, torch.float64])
def test_autocast_follows_torch_mm(device, low, given):
    a, x = small_a(device, given), small_x(device, given)
    with torch.autocast(device, dtype=low):
        expected = torch.mm(a.to_dense(), x).dtype
        results = csr_mm(a, x), csr_addmm(x.new_zeros(2), a, x), torch_spmm.mm(a, x)
    for result in results:
        assert result.dtype == expected
        assert_equal(result, Y)


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(
    ("shape", "dim"), [((5, 4), 0), ((4, 5), 1), ((4, 5, 2), 1), ((5, 3, 4, 2), 0)]
)
def test_vmap_over_b(device, shape, dim):
    a, b = small_a(device), random_dense(*shape, device=device)
    expected = torch.stack([a.to_dense() @ each for each in b.unbind(dim)])
    torch.testing.assert_close(torch.vmap(lambda x: csr_mm(a, x), dim)(b), expected)
    torch.testing.assert_close(torch.vmap(lambda x: torch_spmm.mm(a, x), dim)(b), expected)


@pytest.mark.parametrize("b_shape", [(9,), (9, 4), (2, 9, 4)])
def test_vmap_over_any_operands(device, b_shape):
    matrices = [arrays(random_csr(lengths, 9, device)) for lengths in ([2, 0, 3], [1, 4, 0])]
    stacks = [
        random_dense(2, 3 if len(b_shape) == 1 else 4, device=device),
        *(torch.stack(each) for each in zip(*matrices, strict=True)),
        random_dense(2, *b_shape, device=device),
    ]
    for dims in list(itertools.product([0, None], repeat=5))[:-1]:
        pairs = list(zip(stacks, dims, strict=True))
        result = torch.vmap(csr_addmm_arrays, dims)(
            *(x if d == 0 else x[0] for x, d in pairs), beta=2
        )
        for i in range(2):
            expected = csr_addmm_arrays(*(x[i if d == 0 else 0] for x, d in pairs), beta=2)
            torch.testing.assert_close(result[i], expected)


def test_vmap_keeps_the_options(device):
    a, b = small_a(device), random_dense(5, 4, 2, device=device)
    assert_equal(torch.vmap(lambda x: csr_mm(a, x, reduce="amin"))(b), csr_mm(a, b, reduce="amin"))


def test_nested_vmap_with_an_input_that_requires_grad(device):
    a, b = small_a(device), random_dense(2, 5, 4, device=device).requires_grad_()
    result = torch.vmap(torch.vmap(lambda x: csr_mm(a, x)))(b)
    torch.testing.assert_close(result, b @ a.to_dense().t())
    with pytest.raises(RuntimeError, match="forward only"):
        result.sum().backward()


@pytest.mark.parametrize("forced", [False, True])
def test_compile_in_one_graph_for_any_width(device, forced):
    kernel = {"cpu": "portable", "cuda": "staged"}[device] if forced else None
    compiled = torch.compile(Layer(small_a(device), kernel), fullgraph=True, dynamic=True)
    assert_equal(compiled(small_x(device)), Y)
    assert_equal(compiled(small_x(device).repeat(1, 3)), torch.tensor(Y).repeat(1, 3))


def test_compiled_forward_works_and_its_backward_raises(device):
    compiled = torch.compile(Layer(small_a(device)), fullgraph=True, backend="aot_eager")
    result = compiled(small_x(device).requires_grad_())
    assert_equal(result.detach(), Y)
    with pytest.raises(RuntimeError, match="forward only"):
        result.sum().backward()


def test_compile_runs_around_a_sparse_tensor(device):
    compiled = torch.compile(lambda a, x: torch_spmm.mm(a, x + 0), backend="aot_eager")
    assert_equal(compiled(small_a(device), small_x(device)), Y)


def test_export_save_and_load(device):
    width = {"x": {1: torch.export.Dim("width")}}
    program = torch.export.export(Layer(small_a(device)), (small_x(device),), dynamic_shapes=width)
    saved = io.BytesIO()
    torch.export.save(program, saved)
    saved.seek(0)
    loaded = torch.export.load(saved).module()
    assert_equal(loaded(small_x(device).repeat(1, 2)), torch.tensor(Y).repeat(1, 2))


@pytest.mark.parametrize("position", range(5))
def test_one_meta_operand_among_real_ones_is_refused(position):
    operands = [torch.ones(2), *arrays(small_a()), small_x()]
    operands[position] = operands[position].to("meta")
    with pytest.raises(RuntimeError, match="all operands on one device"):
        csr_addmm_arrays(*operands)


def test_autocast_sees_a_changed_weight():
    a, x = small_a(), torch.nn.Parameter(small_x())
    with torch.autocast("cpu"):
        csr_mm(a, x)
        x.data.mul_(2)
        assert_equal(csr_mm(a, x).detach(), 2 * torch.tensor(Y))


def test_meta_tensors():
    operands = (each.to("meta") for each in (*arrays(small_a()), torch.ones(5, 4, 7)))
    assert csr_mm_arrays(*operands).shape == (5, 3, 7)
