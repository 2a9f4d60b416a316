"""What every registered layout must do. A new one is covered once a pattern here suits it."""

import contextlib

import pytest
import torch
from layout_support import CPU, H100, T4
from support import arrays, assert_equal, from_arrays, random_csr, random_pruned
from tile_support import assert_matmul

from torch_spmm._card import card_of
from torch_spmm._csr_arrays import CsrArrays
from torch_spmm._prepared import plan
from torch_spmm._prepared.layouts import LAYOUTS
from torch_spmm._prepared.source import Options, Source

PATHS = torch.ops.spmm._layout_paths()
every_layout = pytest.mark.parametrize("name", LAYOUTS)


def _two_of_four(rows, columns):
    kept = torch.rand(rows, columns // 4, 4).argsort(2).view(rows, columns) < 2
    return (random_pruned(rows, columns, 0.8).to_dense() * kept).to_sparse_csr()


PATTERNS = [
    lambda: _two_of_four(70, 1320),  # with ragged edges
    lambda: random_pruned(288, 512, 0.4),
    lambda: random_csr([300, 0, 280, 310] * 16, 696),  # with unsorted and repeated columns
]


def _packings(name, device, dtype):
    """For each pattern that suits the layout. Values are small integers, so every sum is exact."""
    layout, found = LAYOUTS[name], []
    for pattern in PATTERNS:
        crow, col, values = arrays(a := pattern())
        values = (torch.randint_like(values, 1, 5) * values.sign()).to(device, dtype)
        matrix = CsrArrays(crow.int().to(device), col.int().to(device), values)
        card = card_of(values) if device == "cuda" else H100
        source = Source(matrix, a.shape[1], Options(may_pad=True, allow_dense=True), card)
        if layout.is_allowed(source) and (packing := layout.pack(source)):
            found.append((source, packing))
    if not found and dtype.itemsize == 2:
        pytest.fail(f"no pattern suits {name}")
    return found or pytest.skip(f"{name} does not hold {dtype}")


def _dense(matrix, source):
    wide = matrix._replace(values=matrix.values.double())
    return from_arrays(*(each.cpu() for each in wide), (source.rows, source.columns)).to_dense()


def _unpacked(name, source, packing):
    shape, dtype = (source.rows, source.columns), source.arrays.values.dtype
    return _dense(LAYOUTS[name].unpack(packing, shape, dtype), source)


def _operands(name, source, packing):
    """With the layout as the matrix's only storage."""
    tensors = [packing.tensors[part] for part in plan.parts()[name]]
    return tensors, plan.plan_of(source, [name], {name: packing}), source.rows, source.columns


def _linear(operands, x, path):
    return torch.ops.spmm._prepared_product(*operands, x, None, 1, 1, "sum", "none", True, path)


def _products(name, source, packing):
    """The input and the result for each of the layout's paths that can run."""
    values, results = source.arrays.values, []
    x = torch.randn(9, source.columns).to(values)
    for path in PATHS[name]:
        try:
            results.append((x, _linear(_operands(name, source, packing), x, path)))
        except RuntimeError as error:
            if "cannot run this product" not in str(error):
                raise
    return results


def test_both_languages_list_the_same_layouts():
    assert list(LAYOUTS) == list(plan.parts())


@every_layout
def test_unpacking_gives_the_matrix_back(device, dtype, name):
    for source, packing in _packings(name, device, dtype):
        assert_equal(_unpacked(name, source, packing), _dense(source.arrays, source))


@every_layout
def test_new_values_are_written_in_place(device, dtype, name):
    for source, packing in _packings(name, device, dtype):
        addresses = [each.data_ptr() for each in packing.tensors.values()]
        values = torch.randint_like(source.arrays.values, -4, 5)
        changed = source._replace(arrays=source.arrays._replace(values=values))
        LAYOUTS[name].write_values(changed, packing)
        assert_equal(_unpacked(name, changed, packing), _dense(changed.arrays, source))
        assert [each.data_ptr() for each in packing.tensors.values()] == addresses


@every_layout
def test_memory(device, dtype, name):
    for source, packing in _packings(name, device, dtype):
        held = sum(each.untyped_storage().nbytes() for each in packing.tensors.values())
        dense = source.rows * source.columns * dtype.itemsize
        assert held <= (dense if name == "dense" else 2 * sum(e.nbytes for e in source.arrays))


@every_layout
def test_the_operator_takes_it_as_the_only_storage(name):
    for source, packing in _packings(name, "cpu", torch.float16):
        x = torch.ones(9, source.columns, dtype=torch.float16)
        explained = torch.ops.spmm._prepared_explain(
            *_operands(name, source, packing), x, None, "sum", True, *H100
        )
        assert explained[1].split()[4] in PATHS[name]


@pytest.mark.kernels
@pytest.mark.cublas
@pytest.mark.usefixtures("wide_sums")
@every_layout
def test_every_path_multiplies_from_it_alone(device, name):
    if device == "cpu" and name not in ("csr", "dense"):
        pytest.skip("its kernels are for the GPU")
    for source, packing in _packings(name, device, torch.float16):
        results = _products(name, source, packing)
        assert results or source.card.generation < 80
        for x, result in results:
            assert_matmul(result, x, _dense(source.arrays, source).t().to(x))


@pytest.mark.kernels
@pytest.mark.corrupt
@every_layout
def test_corrupt_parts_stay_in_bounds(device, name):
    """compute-sanitizer's memcheck and AddressSanitizer see any access that strays."""
    if (device, name) == ("cuda", "csr"):
        pytest.skip("bad indices end the process's use of the GPU; see test_errors.py")
    for source, packing in _packings(name, device, torch.float16):
        for tensor in packing.tensors.values():
            tensor.view(torch.uint8).random_()
        if device == "cuda":
            assert all(
                y.cpu().shape == (9, source.rows) for _, y in _products(name, source, packing)
            )
            continue
        with contextlib.suppress(RuntimeError, IndexError):
            LAYOUTS[name].unpack(packing, (source.rows, source.columns), torch.float16)
        if name == "csr":
            with pytest.raises(RuntimeError, match="not a valid CSR matrix"):
                _products(name, source, packing)


@every_layout
def test_parts_of_the_wrong_size_are_refused(name):
    source, packing = _packings(name, "cpu", torch.float16)[0]
    tensors, *matrix = _operands(name, source, packing)
    x = torch.ones(9, source.columns, dtype=torch.float16)
    for i, tensor in enumerate(tensors):
        cut = [*tensors[:i], tensor.flatten()[:-8], *tensors[i + 1 :]]
        with pytest.raises(RuntimeError, match=r"cannot run this product|expected"):
            torch.ops.spmm._prepared_explain(cut, *matrix, x, None, "sum", True, *H100)


def test_a_copy_of_another_version_or_card_is_ignored():
    source, panel = _packings("panel", "cpu", torch.float32)[0]
    packed = {"csr": LAYOUTS["csr"].pack(source), "panel": panel}
    tensors, words = [*source.arrays, *panel.tensors.values()], plan.plan_of(source, packed, packed)

    def times(words, card):
        operands = tensors, words, source.rows, source.columns, torch.ones(source.columns, 64)
        return torch.ops.spmm._prepared_explain(*operands, None, "sum", False, *card)[1]

    version = len(plan.plan_of(source, ["csr"], packed)) + 1
    assert ", panel " in times(words, H100)
    assert ", panel " not in times([*words[:version], 99, *words[version + 1 :]], H100)
    assert all(", panel " not in times(words, card) for card in (T4, CPU))
    with pytest.raises(RuntimeError, match="cannot read version 99 of layout 1"):
        times([*words[:3], 99, *words[4:]], H100)
    with pytest.raises(RuntimeError, match="the plan is damaged"):
        times(words[:-1], H100)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_panel_is_packed_alike_on_the_host_and_the_device(dtype):
    for source, packing in _packings("panel", "cuda", dtype):
        on_host = source._replace(arrays=CsrArrays(*(each.cpu() for each in source.arrays)))
        for part, tensor in LAYOUTS["panel"].pack(on_host).tensors.items():
            assert torch.equal(tensor, packing.tensors[part].cpu())
