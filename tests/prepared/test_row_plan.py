"""The plan of rows: what it holds, the order in it, and that no result depends on it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from layout_support import H100, holding
from support import (
    REDUCTIONS,
    arrays,
    assert_product,
    poison_free_memory,
    random_csr,
    random_dense,
)

import torch_spmm
from bench import matrices
from torch_spmm._csr_arrays import CsrArrays
from torch_spmm._prepared import order, plan
from torch_spmm._prepared.layouts import row_plan
from torch_spmm._prepared.source import Options, Source
from torch_spmm._prepared.storage import Storage

_random = np.random.default_rng(0)
LENGTHS = {
    "one entry": [1],
    "short": _random.integers(0, 10, 3001),
    "even": _random.integers(28, 37, 700),
    "power law": np.minimum(_random.zipf(1.6, 900) - 1, 3000),
    "long": [0] * 600 + [40_000, 129, 128, 127, 33, 32] + [1] * 300,
}


@pytest.fixture
def any_size(monkeypatch):
    """Every matrix gets tasks."""
    monkeypatch.setattr(row_plan, "LEAST_ENTRIES", 1)
    monkeypatch.setattr(row_plan, "_may_gain", lambda *_: True)


def _planned(a):
    with holding("csr", "row_plan"):
        return torch_spmm.prepare(a)


def _generated(name, device="cpu", dtype=torch.float32):
    pattern = matrices.get(name, device)
    return pattern.with_values(random_dense(pattern.nnz, device=device, dtype=dtype))


def _on_h100(a):
    source = Source(CsrArrays(*arrays(a)), tuple(a.shape), a.values(), Options(False, True))
    source.card = H100
    return Storage.of(source)


def _kernel_on_h100(storage, width):
    b = storage.values.new_empty(1).expand(storage.form.shape[1] * width).contiguous()
    operands = *storage.operands(), b.view(-1, width), None, "sum", False, *H100
    return torch.ops.spmm._prepared_explain(*operands)[0]


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", LENGTHS)
def test_tasks_hold_each_row_once(device, name):
    p = _planned(random_csr(LENGTHS[name], 900, device))
    tasks = p.tasks.view(-1, 4).cpu()
    pieces, fours = tasks[tasks[:, 1] < -1], tasks[tasks[:, 1] >= -1]
    rows = torch.cat([fours[fours >= 0], pieces[pieces[:, 1] == -2, 0]])
    assert rows.sort().values.tolist() == list(range(p.shape[0]))
    assert torch.equal(pieces[:, 0].bincount()[pieces[:, 0]], pieces[:, 2].long())
    shared = pieces[pieces[:, 2] > 1, 3]
    assert shared.tolist() == list(range(len(shared)))
    assert (p.shares[0], p.shares[-1]) == (0, len(tasks))
    starts = (p.crow + torch.arange(len(p.crow), device=device))[p.work_rows.long() + 1]
    assert (starts > 64 * torch.arange(len(starts), device=device)).all()


@pytest.mark.parametrize(
    ("name", "most"), [("communities20000x40in500", 0.4), ("spatial20000x30", 0.15)]
)
def test_the_order_finds_what_a_shuffle_hid(device, name, most):
    crow, col, _ = (each.to(device) for each in arrays(_generated(name)))
    found = order.clustered(crow, col, 20_000)
    assert found.sort().values.tolist() == list(range(20_000))
    assert order.first_uses(crow, col, found) < most
    assert order.first_uses(crow, col, found.sort().values) > 0.6
    assert torch.equal(found.cpu(), order.clustered(crow.cpu(), col.cpu(), 20_000))


@pytest.mark.parametrize(
    ("name", "width", "kernel", "is_reordered"),
    [
        ("communities60000x40in500", 128, "planned", True),
        ("permuted:stencil43", 32, "planned", True),
        ("scattered60000x60000x40", 256, "staged", False),  # there is no order to find
        ("stencil22", 64, "planned", False),
        ("rmat14", 64, "staged", False),
        ("rmat14", 1, "scan", False),
    ],
)
def test_an_order_is_kept_only_where_it_pays(name, width, kernel, is_reordered):
    storage = _on_h100(a := _generated(name))
    assert row_plan.numbers(storage.tensors).get("is_reordered", False) == is_reordered
    assert _kernel_on_h100(storage, width) == kernel
    assert sum(each.nbytes for each in storage.own().values()) < 1.2 * sum(
        x.nbytes for x in arrays(a)
    )


@pytest.mark.parametrize(
    "lengths", [[1] * 250_000, [33] * 7000, ([0] * 20 + [1]) * 200_000, [129] * 1600], ids=len
)
def test_it_stays_within_half_of_the_arrays(lengths):
    a = random_csr(lengths, 2600, dtype=torch.float16)
    held = sum(each.nbytes for each in _on_h100(a).own().values())
    assert held <= 1.5 * sum(each.nbytes for each in arrays(a))


def test_a_plan_serves_up_to_two_billion_entries():
    rows, nnz = 30_000_000, 2_000_000_000
    sizes = {"tasks": rows, "shares": 4225, "work_rows": 1, "window_starts": 1}
    numbers = {"csr": {"longest_row": 70}, "row_plan": sizes}
    form = plan.form_of((rows, 100_000), Options(False, True), nnz, numbers)
    # The pages of these 8 GB are never touched.
    memory, b = torch.empty(nnz, dtype=torch.int32), torch.empty(100_000, 32)
    tensors = [memory[:n] for n in (rows + 1, nnz, nnz, *sizes.values())]
    tensors[2] = memory.view(torch.float32)
    operands = tensors, form.plan, *form.shape, b, None, "sum", False, *H100
    assert torch.ops.spmm._prepared_explain(*operands)[0] == "planned"


def test_only_ordered_rows_go_to_the_tensor_cores():
    a = torch.ones(512, 1024, dtype=torch.float16).triu().to_sparse_csr()
    assert _kernel_on_h100(_on_h100(a), 256) in ("tensor", "expand")
    a.col_indices()[[5, 6]] = torch.tensor([6, 5])
    assert _kernel_on_h100(_on_h100(a), 256) not in ("tensor", "expand")


@pytest.mark.usefixtures("any_size")
def test_files_leave_it_out(device):
    a, b = random_csr(LENGTHS["power law"], 900, device), random_dense(900, 32, device=device)
    p = _planned(a)
    assert list(p.state_dict()) == ["format", "shape", "crow", "col", "values"]
    with holding("csr", "row_plan"):
        copies = [pickle.loads(pickle.dumps(p)), copy.deepcopy(p), _planned(2 * a)]
        copies[-1].load_state_dict(p.state_dict())
    for each in copies:
        assert torch.equal(each.tasks, p.tasks)
        assert_product(each @ b, a, b)
    assert_product(torch.export.export(p, (b,)).module()(b), a, b)


@pytest.mark.cuda
@pytest.mark.usefixtures("any_size")
class TestKernels:
    @pytest.mark.parametrize("name", LENGTHS)
    @pytest.mark.parametrize("width", [3, 32, 100, 256])
    def test_rows_and_widths(self, name, width):
        a, b = random_csr(LENGTHS[name], 900, "cuda"), random_dense(900, width, device="cuda")
        p = _planned(a)
        poison_free_memory("cuda", a.shape[0] * width)
        assert_product(p._multiply(b, path="planned"), a, b)
        assert_product(p._multiply(b[:, 1], path="scan"), a, b[:, 1])

    @pytest.mark.parametrize("reduce", REDUCTIONS)
    @pytest.mark.parametrize(
        ("name", "columns"), [("power law", 900), ("short", 900), ("power law", 260_000)]
    )
    def test_dtypes_and_options(self, dtype, reduce, name, columns):
        """The three take one, two and four lines of b at a time."""
        a = random_csr(LENGTHS[name], columns, "cuda", dtype)
        b = torch.randn(columns, 512 // dtype.itemsize, device="cuda").to(dtype)
        p, input = _planned(a), b[0]
        assert_product(p._multiply(b, reduce=reduce, path="planned"), a, b, reduce)
        result = p._multiply(b, input, beta=2, alpha=-3, reduce=reduce, path="planned")
        assert_product(result, a, b, reduce, input=input, beta=2, alpha=-3)

    def test_a_batch_and_a_nan_that_no_entry_wants(self):
        a = random_csr(LENGTHS["power law"], 900, "cuda")
        a.col_indices().clamp_(min=1)[0] = 5
        b = random_dense(3, 900, 40, device="cuda")
        b[:, 0] = torch.nan
        result = _planned(a)._multiply(b, path="planned")
        for item in range(3):
            assert_product(result[item], a, b[item])

    @pytest.mark.parametrize("reduce", REDUCTIONS)
    def test_it_is_right_for_another_pattern(self, reduce):
        lengths = LENGTHS["long"]
        p, a = _planned(random_csr(lengths, 900, "cuda")), random_csr(lengths[::-1], 900, "cuda")
        for name, array in zip(CsrArrays._fields, arrays(a), strict=True):
            p.state_dict()[name].copy_(array)
        b = random_dense(900, 32, device="cuda")
        assert_product(p._multiply(b, reduce=reduce, path="planned"), a, b, reduce)
        assert_product(p._multiply(b[:, 0], reduce=reduce, path="scan"), a, b[:, 0], reduce)

    def test_a_captured_graph_follows_a_load_of_another_pattern(self):
        lengths, b = LENGTHS["long"], random_dense(900, 32, device="cuda")
        p, graph = _planned(random_csr(lengths, 900, "cuda")), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = p._multiply(b, path="planned")
        rest = sum(lengths) - 40 * (len(lengths) - 1)
        a = random_csr([40] * (len(lengths) - 1) + [rest], 900, "cuda")
        with holding("csr", "row_plan"):
            p.load_state_dict(torch_spmm.prepare(a).state_dict())
        poison_free_memory("cuda", len(p.tasks))
        graph.replay()
        assert_product(result, a, b)
        assert_product(p._multiply(b, path="planned"), a, b)

    @pytest.mark.corrupt
    def test_a_corrupt_plan_stays_in_bounds(self):
        """compute-sanitizer's memcheck sees any access that strays."""
        a, b = random_csr(LENGTHS["long"], 900, "cuda"), random_dense(900, 32, device="cuda")
        p = _planned(a)
        for limit in (1000, 1 << 31):
            for part in plan.ADVICE:
                getattr(p, part).random_(-limit, limit)
            assert p._multiply(b, path="planned").cpu().shape == (len(LENGTHS["long"]), 32)
            assert_product(p._multiply(b[:, 0], path="scan"), a, b[:, 0])


@pytest.mark.cuda
def test_a_reordered_graph_gives_its_rows_in_the_users_order():
    a = _generated("communities60000x40in500", "cuda")
    b, bias = random_dense(60_000, 32, device="cuda"), random_dense(32, device="cuda")
    p, layer = torch_spmm.prepare(a), torch_spmm.nn.GraphAggregate(a, reduce="mean", bias=bias)
    assert "an order of rows" in torch_spmm.explain(layer, b).reason
    assert_product(p @ b, a, b)
    assert_product(layer(b), a, b, "mean", input=bias)
    assert torch.equal(torch_spmm.prepare(a).tasks, p.tasks)


@pytest.mark.cuda
@pytest.mark.parametrize("width", [64, 77])
def test_a_large_column_major_result_of_short_rows(dtype, width):
    a = random_csr([2, 0, 5] * 7001, 90_000, "cuda", dtype)
    x = random_dense(width, 90_000, device="cuda", dtype=dtype)
    bias = random_dense(a.shape[0], device="cuda", dtype=dtype)
    result = torch_spmm.prepare(a)._multiply(x, bias, linear=True)
    assert_product(result.t().contiguous(), a, x.t(), input=bias[:, None])
