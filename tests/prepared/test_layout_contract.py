"""What every registered layout must do. A new one is covered once a pattern here suits it."""

import contextlib

import pytest
import torch
from layout_support import H100, Held, every_holding, two_of_four
from support import arrays, assert_equal, from_arrays, random_csr, random_pruned
from tile_support import assert_matmul

from torch_spmm._csr_arrays import CsrArrays
from torch_spmm._prepared import plan
from torch_spmm._prepared.layouts import LAYOUTS
from torch_spmm._prepared.source import Options, Source
from torch_spmm._prepared.storage import Storage, multiply
from torch_spmm._stored import matrices

PATHS = torch.ops.spmm._layout_paths()

PATTERNS = [
    lambda: two_of_four(70, 1320),  # with ragged edges
    lambda: two_of_four(33, 4204).to_dense()[:, :4203].to_sparse_csr(),
    lambda: random_pruned(288, 2048, 0.4),  # packed in several slabs
    lambda: random_csr([300, 0, 280, 310] * 16, 696),  # with unsorted and repeated columns
]


def _stored(layouts, device, dtype):
    """With its dense matrix, for each pattern that suits. Values are small whole numbers."""
    found = []
    for pattern in PATTERNS:
        crow, col, values = arrays(a := pattern())
        values = torch.randint_like(values, 1, 5) * values.sign()
        like, options = values.to(device, dtype), Options(True, True, is_weight=True)
        source = Source(CsrArrays(crow, col, values), tuple(a.shape), like, options)
        source.card = source.card if device == "cuda" else H100
        if all(LAYOUTS[name].survey(source) is not None for name in layouts):
            dense = from_arrays(crow, col, values, a.shape).to_dense().to(like)
            found.append((Storage(*plan.pack(source, layouts)), dense))
    if not found and dtype.itemsize == 2:
        pytest.fail(f"no pattern suits {layouts}")
    return found or pytest.skip(f"{layouts} does not hold {dtype}")


def _products(storage):
    """The input and the result for each path that can run."""
    x, results = torch.randn(4, storage.form.shape[1]).to(storage.values), []
    for path in {*PATHS[storage.form.layouts[-1]], *PATHS["dense"]}:
        try:
            results.append((x, multiply(storage.operands(), x, linear=True, path=path)))
        except RuntimeError as error:
            if "cannot run this product" not in str(error):
                raise
    return results


def test_both_languages_list_the_same_layouts():
    assert list(LAYOUTS) == list(plan.PARTS)


@every_holding
def test_expanding_gives_the_matrix_back(device, dtype, layouts):
    for storage, dense in _stored(layouts, device, dtype):
        assert_equal(storage.rows(), dense)
        assert_equal(storage.rows(32, 1), dense[32:33])
        assert_equal(storage.with_values(storage.values.double()).rows(), dense)


@every_holding
def test_a_write_within_the_pattern_stays_in_place(device, dtype, layouts):
    for storage, dense in _stored(layouts, device, dtype):
        before, new = storage.own(), (dense != 0) * torch.randint_like(dense, -4, 5)
        storage.write(new)
        assert_equal(storage.rows(), new)
        assert all(each is before[part] for part, each in storage.own().items())


@every_holding
def test_the_cost_model_knows_its_size(dtype, layouts):
    for storage, _ in _stored(layouts, "cpu", dtype):
        held = sum(each.untyped_storage().nbytes() for each in storage.own().values())
        assert plan.cost(storage.form, dtype, H100, 1)[1] == held


@pytest.mark.usefixtures("wide_sums")
@every_holding
def test_every_path_multiplies_by_whatever_the_values_hold(device, layouts):
    for storage, _ in _stored(layouts, device, torch.float16):
        storage.values.normal_()  # the padding too
        results = _products(storage)
        assert results
        for x, result in results:
            assert_matmul(result, x, storage.rows().t())


@every_holding
def test_it_loads_on_any_device_unless_it_is_damaged(device, layouts):
    for storage, dense in _stored(layouts, "cpu", torch.float16):
        state = {key: each.to(device) for key, each in matrices.stored(storage).items()}
        assert_equal(matrices.unpickled(state, storage.form.options._asdict()).rows(), dense)
        for part in set(storage.form.parts) - {"values", "words"}:
            damaged = state | {part: torch.full_like(state[part], -3)}
            with pytest.raises(RuntimeError, match="the checkpoint's"):
                matrices.checked(damaged, "", dense.shape, is_weight=True)


@pytest.mark.corrupt
@every_holding
def test_corrupt_parts_stay_in_bounds(device, layouts):
    """compute-sanitizer's memcheck and AddressSanitizer see any access that strays."""
    if (device, layouts[0]) == ("cuda", "csr"):
        pytest.skip("bad indices end the process's use of the GPU; see test_errors.py")
    for storage, dense in _stored(layouts, device, torch.float16):
        for tensor in storage.own().values():
            tensor.view(torch.uint8).random_()
        refusal = pytest.raises(RuntimeError, match="not a valid CSR matrix")
        with refusal if layouts[0] == "csr" else contextlib.nullcontext():
            assert all(y.cpu().shape == (4, len(dense)) for _, y in _products(storage))


@every_holding
def test_parts_of_the_wrong_size_are_refused(layouts):
    storage, dense = _stored(layouts, "cpu", torch.float16)[0]
    for part, tensor in storage.own().items():
        cut = storage.operands(storage.own() | {part: tensor.flatten()[:-8]})
        with pytest.raises(RuntimeError, match="expected"):
            multiply(cut, dense[:9], linear=True)


@pytest.mark.parametrize(("row", "mask"), [([0, 1, 1, 1], 1), ([1, 1, 1, 1], 0)])
def test_a_remainder_that_its_mask_does_not_match_is_refused(row, mask):
    """One would lie on a main value, and one would be lost."""
    state = matrices.stored(Held(torch.tensor([row]).half(), "two_of_four").storage)
    assert matrices.checked(state, "", (1, 4), is_weight=True).rows().tolist() == [row]
    state["picks"][64] = mask
    with pytest.raises(RuntimeError, match="damaged indices"):
        matrices.checked(state, "", (1, 4), is_weight=True)


def test_tiles_with_a_place_twice_are_refused():
    state = matrices.stored(Held(torch.ones(1, 4).half(), "tiles").storage)
    state["places"][1] = state["places"][0]
    with pytest.raises(RuntimeError, match="damaged indices"):
        matrices.checked(state, "", (1, 4), is_weight=True)


def test_empty_rows_do_not_make_one_large_slab():
    """The 2:4 layout is packed from slabs with their zeros."""
    crow = torch.arange(8193).clamp(max=1024) * 2048
    col, values = torch.arange(2048).repeat(1024), torch.ones(1024 * 2048)
    source = Source(CsrArrays(crow, col, values), (8192, 2048), values, Options(True, True))
    assert max(slab.rows for slab in source.slabs()) == 2048


def test_a_plan_of_another_version_is_ignored():
    storage, dense = _stored(("csr", "block_plan"), "cpu", torch.float32)[0]
    tensors, words, *shape = storage.operands()

    def times(words):
        operands = tensors, words, *shape, dense.t()
        return torch.ops.spmm._prepared_explain(*operands, None, "sum", False, *H100)[1]

    assert ", blocks " in times(words)
    assert ", blocks " not in times([*words[:8], 99, *words[9:]])
    with pytest.raises(RuntimeError, match="cannot read version 99 of layout 1"):
        times([*words[:3], 99, *words[4:]])
    with pytest.raises(RuntimeError, match="the plan is damaged"):
        times(words[:-1])
