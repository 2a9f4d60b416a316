"""enable() and disable(): PyTorch's own calls give what they gave before, from our kernels."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from routing_support import LAYOUTS, assert_same, outcome, watched, with_and_without
from support import assert_product, captured, random_csr, random_dense
from torch.autograd import forward_ad
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode

import torch_spmm

M, K, N = 192, 256, 32  # enough for the CPU to take an uncoalesced tensor too
FOLDER = Path(__file__).parent


@pytest.fixture(autouse=True)
def _left_off():
    yield
    torch_spmm.disable()


def whole(*shape, device="cpu", dtype=torch.float32):
    """Small whole numbers, whose products are exact in any order."""
    return torch.randint(-2, 3, shape).to(device, dtype)


class Operands:
    def __init__(self, layout, device, dtype=torch.float32):
        self.new = partial(whole, device=device, dtype=dtype)
        self.dense = self.new(M, K)
        self.a = LAYOUTS[layout](self.dense)
        self.b, self.c, self.x = self.new(K, N), self.new(M, N), self.new(N, M)
        self.y, self.v, self.bias = self.new(N, K), self.new(K), self.new(M)


def assert_routed(call, products=1):
    ours, theirs, routed = with_and_without(call)
    assert not isinstance(theirs, Exception), theirs
    assert_same(ours, theirs)
    assert routed == products
    return ours


def assert_left(call):
    ours, theirs, routed = with_and_without(call)
    assert_same(ours, theirs)
    assert routed == 0
    return ours


def is_on():
    o = Operands("csr", "cpu")
    return watched(lambda: o.a @ o.b)[1] == 1


ON_THE_LEFT = {
    "sparse.mm": lambda o: torch.sparse.mm(o.a, o.b),
    "sparse.addmm": lambda o: torch.sparse.addmm(o.c, o.a, o.b, beta=2, alpha=-3),
    "@": lambda o: o.a @ o.b,
    "column-major b": lambda o: torch.mm(o.a, o.y.t()),
    "mm out": lambda o: torch.mm(o.a, o.b, out=torch.full_like(o.c, torch.nan)),
    "mm strided out": lambda o: torch.mm(o.a, o.b, out=o.x.clone().t()),
    "addmm": lambda o: torch.addmm(o.c, o.a, o.b, beta=0.5, alpha=2),
    "addmm column-major": lambda o: torch.addmm(o.x.t(), o.a, o.b),
    "addmm broadcast": lambda o: torch.addmm(o.c[0], o.a, o.b),
    "addmm out": lambda o: torch.addmm(o.c, o.a, o.b, out=torch.empty_like(o.c)),
    "addmm_": lambda o: o.c.clone().addmm_(o.a, o.b, beta=2, alpha=3),
    "linear": lambda o: linear(o.a, o.y, o.c[0]),
}
ON_THE_RIGHT = {
    "@": lambda o: o.y @ o.a.t(),
    "sparse.mm": lambda o: torch.sparse.mm(o.y, o.a.t()),
    "linear": lambda o: linear(o.y, o.a),
    "linear of a batch": lambda o: linear(o.y.view(2, -1, K), o.a),
    "linear with a bias": lambda o: linear(o.y, o.a, o.bias),
    "addmm_": lambda o: o.x.clone().addmm_(o.y, o.a.t(), beta=2),
    "mm out": lambda o: torch.mm(o.y, o.a.t(), out=torch.empty_like(o.x)),
}
WITH_A_VECTOR = {
    "@": lambda o: o.a @ o.v,
    "mv": lambda o: torch.mv(o.a, o.b[:, 0]),
    "mv out": lambda o: torch.mv(o.a, o.v, out=torch.empty_like(o.bias)),
    "addmv": lambda o: torch.addmv(o.bias, o.a, o.v, beta=2, alpha=3),
    "addmv_": lambda o: o.bias.clone().addmv_(o.a, o.v),
}


@pytest.mark.parametrize("layout", ["coo", "uncoalesced", "csr"])
@pytest.mark.parametrize("form", ON_THE_LEFT)
def test_sparse_on_the_left(device, layout, form):
    assert_routed(partial(ON_THE_LEFT[form], Operands(layout, device)))


@pytest.mark.parametrize("form", ON_THE_RIGHT)
def test_sparse_on_the_right(device, form):
    assert_routed(partial(ON_THE_RIGHT[form], Operands("csr", device)))


@pytest.mark.parametrize("form", ["@", "sparse.mm", "linear"])
def test_coo_on_the_right_keeps_its_column_major_result(device, form):
    assert assert_routed(partial(ON_THE_RIGHT[form], Operands("coo", device))).t().is_contiguous()


@pytest.mark.parametrize("form", WITH_A_VECTOR)
def test_csr_times_a_vector(device, form):
    check = assert_routed if device == "cuda" else assert_left
    check(partial(WITH_A_VECTOR[form], Operands("csr", device)))


@pytest.mark.parametrize("form", ["@", "mv"])
def test_coo_times_a_vector(device, form):
    assert_routed(partial(WITH_A_VECTOR[form], Operands("coo", device)))


@pytest.mark.parametrize("layout", ["csc", "bsr"])
def test_layouts_that_only_the_gpu_takes(device, layout):
    o, check = Operands(layout, device), assert_routed if device == "cuda" else assert_left
    check(lambda: torch.addmm(o.c, o.a, o.b))
    check(lambda: o.c.clone().addmm_(o.a, o.b))
    if layout == "csc":
        check(lambda: linear(o.y, o.a, o.bias))


@pytest.mark.cuda
def test_blocks_on_the_gpu():
    o = Operands("bsr", "cuda")
    wide = o.new(K, 512)
    assert_left(lambda: o.a @ wide)
    assert_left(lambda: o.a @ o.v)
    a, dense, wide = o.a.half(), o.dense.half(), wide.half()
    with torch_spmm.enable():
        result, routed = watched(lambda: (a @ wide, linear(wide.t(), a)))
    assert_same(result, (dense @ wide, linear(wide.t(), dense)))
    assert routed == 2


def test_what_the_cpu_is_slower_at():
    o = Operands("csr", "cpu")
    assert_left(lambda: o.a @ o.b[:, :8])
    few = torch.eye(M, K)
    assert_left(lambda: linear(o.y, few.to_sparse_csr()))
    assert_left(lambda: o.c.clone().addmm_(few.to_sparse_csr(), o.b))
    assert_left(lambda: few.to_sparse() @ o.b)
    uncoalesced = LAYOUTS["uncoalesced"](o.dense)
    assert_left(lambda: uncoalesced @ o.v)
    short = LAYOUTS["uncoalesced"](o.dense[:16])
    assert_left(lambda: short @ o.b)


@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_against_float64(device, dtype, index):
    a = random_csr([0, 3, 700, 0, 41], 90, device, dtype, index)
    b = random_dense(90, 40, device=device, dtype=dtype)
    with torch_spmm.enable():
        result, routed = watched(lambda: torch.sparse.mm(a, b))
    assert routed == 1
    assert_product(result, a, b)


def test_sparse_mm_makes_no_zeros(device):
    o = Operands("csr", device)
    with torch_spmm.enable(), torch.autograd.profiler.profile() as profile:
        torch.sparse.mm(o.a, o.b)
    names = {event.name for event in profile.function_events}
    assert "spmm::csr_mm_arrays" in names
    assert not names & {"aten::zeros", "aten::addmm"}


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin", "max", "min"])
def test_reductions(device, reduce):
    o = Operands("csr", "cpu")
    o.dense[3], o.b[5, 7] = 0, torch.nan
    a = o.dense.to_sparse_csr()
    expected = torch.sparse.mm(a, o.b, reduce)
    with torch_spmm.enable():
        result, routed = watched(lambda: torch.sparse.mm(a.to(device), o.b.to(device), reduce))
    assert routed == 1
    assert_same(result.cpu(), expected)


def test_a_reduction_with_a_gradient_is_left():
    o = Operands("csr", "cpu")
    o.b.requires_grad_()
    assert_left(lambda: torch.autograd.grad(torch.sparse.mm(o.a, o.b, "amax"), o.b, o.c))


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("alpha", [1, 2])
def test_a_beta_of_zero_ignores_the_input(device, layout, alpha):
    o = Operands(layout, device)
    nan = torch.full_like(o.c, torch.nan)
    for add in (torch.addmm, torch.Tensor.addmm_):
        with torch_spmm.enable():
            result, routed = watched(partial(add, nan.clone(), o.a, o.b, beta=0, alpha=alpha))
        assert_same(result, alpha * (o.dense @ o.b))
        assert routed == 1


def test_out_is_returned_and_may_be_an_operand(device):
    dense, b = whole(K, K, device=device), whole(K, N, device=device)
    a, expected, version = dense.to_sparse_csr(), dense @ b, b._version
    with torch_spmm.enable():
        result, routed = watched(lambda: torch.mm(a, b, out=b))
    assert result is b
    assert b._version > version
    assert routed == 1
    assert_same(b, expected)


UNSUPPORTED = {
    "complex": lambda o: o.a.to(torch.complex64) @ o.b.to(torch.complex64),
    "integers": lambda o: o.a.long() @ o.b.long(),
    "two sparse": lambda o: (o.a @ o.b.to_sparse(layout=o.a.layout)).to_dense(),
    "sparse input": lambda o: torch.addmm(o.c.to_sparse(layout=o.a.layout), o.a, o.b),
    "hybrid": lambda o: (
        torch.sparse_coo_tensor(o.v.new_zeros(1, 1).long(), o.v[None], (M, K)) @ o.b
    ),
    "batch": lambda o: torch.bmm(o.dense[None].to_sparse(), o.b[None]),
    "no entries": lambda o: (o.dense * 0).to_sparse(layout=o.a.layout) @ o.b,
    "no columns": lambda o: o.a @ o.b[:, :0],
    "alpha of 0": lambda o: torch.addmm(o.c, o.a, o.b, alpha=0),
    "out to resize": lambda o: torch.addmm(o.c, o.a, o.b, out=o.c.new_empty(0)),
    "dense": lambda o: torch.sparse.mm(o.dense, o.b),
}
INVALID = {
    "inner sizes": lambda o: torch.sparse.mm(o.a, o.c),
    "dtypes": lambda o: torch.mm(o.a, o.b.double()),
    "mm of a vector": lambda o: torch.mm(o.a, o.v),
    "mv of a matrix": lambda o: torch.mv(o.a, o.b),
    "input's shape": lambda o: torch.addmm(o.b, o.a, o.b),
    "in place of a row": lambda o: o.c[0].clone().addmm_(o.a, o.b),
    "complex alpha": lambda o: torch.addmm(o.c, o.a, o.b, alpha=1j),
    "reduction": lambda o: torch.sparse.mm(o.a, o.b, "add"),
}


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("case", UNSUPPORTED)
def test_what_we_do_not_support(device, layout, case):
    assert_left(partial(UNSUPPORTED[case], Operands(layout, device)))


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("case", INVALID)
def test_invalid_calls_give_pytorchs_errors(device, layout, case):
    assert isinstance(assert_left(partial(INVALID[case], Operands(layout, device))), Exception)


@pytest.mark.cuda
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_two_devices(layout):
    o = Operands(layout, "cuda")
    assert isinstance(assert_left(lambda: o.a @ o.b.cpu()), Exception)
    assert isinstance(assert_left(lambda: torch.sparse.mm(o.a.cpu(), o.b)), Exception)


def test_faulty_coordinates_on_the_cpu_are_left():
    o = Operands("coo", "cpu")
    for indices in (o.a.indices().flip(1), o.a.indices() + 1):
        a = torch.sparse_coo_tensor(
            indices, o.a.values(), (M, K), is_coalesced=True, check_invariants=False
        )
        assert_same(*with_and_without(partial(torch.mm, a, o.b))[:2])


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("form", ["sparse.mm", "sparse.addmm", "@", "addmm", "addmm_", "right"])
@pytest.mark.parametrize("of_sparse", [False, True])
def test_gradients(device, layout, form, of_sparse):
    o = Operands(layout, device)
    leaves = [each.requires_grad_() for each in (o.b, o.c, o.y, *[o.a] * of_sparse)]
    forward = partial(ON_THE_RIGHT["linear"] if form == "right" else ON_THE_LEFT[form], o)
    theirs = forward()
    with torch_spmm.enable():
        ours, routed = watched(forward)
    assert routed == 1
    assert_same(ours, theirs)
    assert ours.grad_fn.name() == theirs.grad_fn.name()

    weights = o.new(*ours.shape)
    backward = partial(torch.autograd.grad, inputs=leaves, grad_outputs=weights, allow_unused=True)
    expected = outcome(lambda: backward(theirs))
    with torch_spmm.enable():
        assert_same(outcome(lambda: backward(ours)), expected)
    assert of_sparse or not isinstance(expected, Exception)


def test_second_derivatives(device):
    o = Operands("coo", device)

    def second():
        b = o.b.clone().requires_grad_()
        (first,) = torch.autograd.grad((o.a @ b).square().sum(), b, create_graph=True)
        return torch.autograd.grad(first.sum(), b)

    ours, theirs, routed = with_and_without(second)
    assert_same(ours, theirs)
    assert routed == 4


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("multiply", [torch.mm, torch.sparse.mm])
def test_a_tangent_is_not_dropped(device, multiply):
    o = Operands("csr", device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(o.b, o.y.t())
        assert_left(lambda: forward_ad.unpack_dual(multiply(o.a, dual)).tangent)


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_without_gradients(device, layout, mode):
    with mode():
        o = Operands(layout, device)
    weight = torch.nn.Parameter(LAYOUTS[layout](whole(M, K, device=device)))
    assert not assert_routed(lambda: torch.sparse.mm(o.a, o.b)).requires_grad
    with mode():
        assert not assert_routed(lambda: torch.sparse.mm(weight, o.b)).requires_grad
        assert_routed(partial(ON_THE_LEFT["addmm_"], o))


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("form", ["sparse.mm", "@", "addmm", "addmm out", "addmm_"])
def test_autocast(device, layout, form):
    o = Operands(layout, device)
    expected = ON_THE_LEFT[form](o)
    with torch.autocast(device, torch.bfloat16), torch_spmm.enable():
        result, routed = watched(partial(ON_THE_LEFT[form], o))
    assert routed == 1
    assert_same(result, expected if form in ("addmm out", "addmm_") else expected.bfloat16())


def test_autocast_gives_pytorchs_dtype():
    o = Operands("coo", "cpu")
    with torch.autocast("cpu"):
        assert_routed(lambda: torch.mv(o.a, o.v))
        assert_routed(lambda: torch.sparse.mm(o.a, o.b))


def test_modes_and_transforms_see_pytorchs_operators(device):
    o = Operands("csr", device)

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.seen.append(func)
            return func(*args, **kwargs or {})

    def listed():
        with Listing() as mode:
            mode.seen = []
            torch.sparse.mm(o.a, o.b)
        return mode.seen

    ours, theirs, routed = with_and_without(listed)
    assert (ours, routed) == (theirs, 1)
    for transformed in (
        lambda: torch.func.grad(lambda b: torch.sparse.mm(o.a, b).sum())(o.b),
        lambda: torch.vmap(lambda v: o.a @ v)(o.y),
        lambda: torch.sparse.mm(o.a, torch._neg_view(o.b)),
    ):
        assert_same(*with_and_without(transformed)[:2])


@pytest.mark.whole_process
def test_compiled(device):
    o = Operands("csr", device)
    step = torch.compile(lambda a, b: torch.sparse.mm(a, b + 1).relu(), backend="aot_eager")
    assert_routed(lambda: step(o.a, o.b))
    with torch_spmm.enable():
        dense = torch.compile(lambda x, y: x @ y, backend="aot_eager", fullgraph=True)
        assert_same(dense(o.dense, o.b), o.dense @ o.b)


@pytest.mark.whole_process
def test_a_switch_inside_a_compiled_function():
    o = Operands("csr", "cpu")

    @torch.compile(backend="eager")
    def step(a, b):
        with torch_spmm.enable():
            return torch.sparse.mm(a, b)

    assert_same(step(o.a, o.b), o.dense @ o.b)
    assert not is_on()
    assert watched(lambda: step(o.a, o.b))[1] == 1
    assert not is_on()


@pytest.mark.cuda
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_cuda_graphs(layout):
    o = Operands(layout, "cuda")
    with torch_spmm.enable():
        torch.sparse.mm(o.a, o.b)
        replay = captured(lambda: torch.sparse.mm(o.a, o.b))
    o.b.neg_()
    assert_same(replay(), o.dense @ o.b)


def registrations():
    names = ("mm", "mm.out", "addmm", "addmm.out", "addmm_", "mv", "addmv.out", "_sparse_mm")
    names += ("_sparse_mm.reduce", "linear", "matmul")
    tables = {name: torch._C._dispatch_dump_table(f"aten::{name}") for name in names}
    return {(name, line) for name, table in tables.items() for line in table.splitlines()}


def test_only_sparse_calls_are_touched_and_disable_restores_them():
    before = registrations()
    torch_spmm.enable()
    changed = {
        line.partition(":")[0]
        for name, line in registrations() - before
        if not name.startswith("_sparse_mm")
    }
    assert {"SparseCPU", "SparseCsrCPU"} <= changed
    assert changed <= {"SparseCPU", "SparseCsrCPU", "SparseCUDA", "SparseCsrCUDA"}
    torch_spmm.disable()
    assert registrations() == before


def test_no_warning(capfd):
    torch.set_warn_always(True)  # PyTorch otherwise warns of the first override only
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch_spmm.enable()
    finally:
        torch.set_warn_always(False)
    assert not caught
    assert capfd.readouterr().err == ""


def test_repeated_and_nested_switches():
    assert not is_on()
    torch_spmm.enable()
    torch_spmm.enable()
    with torch_spmm.enable():
        with torch_spmm.disable():
            assert not is_on()
        assert is_on()
        torch_spmm.disable()
    assert is_on()
    torch_spmm.disable()
    assert not is_on()
    torch_spmm.disable()
    with pytest.raises(KeyError), torch_spmm.enable():
        raise KeyError
    assert not is_on()


def test_blocks_that_end_in_the_order_they_began():
    first = torch_spmm.enable()
    first.__enter__()
    with torch_spmm.enable():
        first.__exit__(None, None, None)
        assert is_on()
    assert not is_on()


def test_another_override_is_what_we_fall_back_on():
    o = Operands("csr", "cpu")
    with torch.library._scoped_library("aten", "IMPL") as library, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("mm", lambda a, b: torch.ones(1), "SparseCsrCPU")
        assert assert_left(lambda: o.a @ o.b[:, :2]).shape == (1,)


def test_switching_while_other_threads_multiply(device):
    o, stop = Operands("csr", device), threading.Event()
    expected = o.dense @ o.b

    def multiply():
        right = []
        while not stop.is_set() or not right:
            right.append(torch.equal(torch.sparse.mm(o.a, o.b), expected))
            right.append(torch.equal(o.a @ o.b[:, :2], expected[:, :2]))
        return all(right)

    with ThreadPoolExecutor(2) as pool:
        with torch_spmm.enable():
            assert pool.submit(is_on).result()
        workers = [pool.submit(multiply) for _ in range(2)]
        try:
            for _ in range(100):
                with torch_spmm.enable():
                    stop.wait(1e-3)
        finally:
            stop.set()
        assert all(worker.result() for worker in workers)


@pytest.mark.whole_process
def test_pytorchs_opinfo_samples(device):
    command = [sys.executable, FOLDER / "opinfo_samples.py", device]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-4000:]
