"""Short rows times a vector on the CPU, which go in blocks of up to 512 rows and 2048 entries."""

import numpy as np
import pytest
import torch
from support import (
    arrays,
    assert_equal,
    assert_product,
    csr,
    csr_addmm,
    csr_mm,
    csr_mm_arrays,
    random_csr,
    random_dense,
)

# The empty rows keep the mean short enough for blocks with every dtype and instruction set.
EMPTY = [0] * 3000
LENGTHS = {
    "every length": [*range(70), *EMPTY, *range(70, 0, -1)],
    "around a block's entries": [2047, 1, 2048, 0, 2049, 1, 2047, 2, *EMPTY, 9],
    "a block full of both": [4] * 1025 + [9],
    "an empty end": [3] * 700 + EMPTY,
    "a long end": [*EMPTY, 1, 5000],
    "less than a vector": [0, 1, 0],
    **{f"{rows} rows and a vector": [2] * rows + [8] for rows in (1, 2, 3, 4, 5, 511, 513)},
}


@pytest.mark.parametrize("index", [torch.int32, torch.int64])
@pytest.mark.parametrize("lengths", LENGTHS)
def test_the_edges_of_blocks(cpu_kernel, dtype, index, lengths):
    a, x = random_csr(LENGTHS[lengths], 97, dtype=dtype, index=index), random_dense(97, dtype=dtype)
    assert_product(csr_mm(a, x, kernel=cpu_kernel), a, x)


def test_a_batch_with_mixed_index_types(cpu_kernel):
    lengths = [0, 1, 9, 2, 3] * 150
    each = [random_csr(order, 40) for order in (lengths, lengths[::-1])]
    crow, col, values = map(torch.stack, zip(*map(arrays, each), strict=True))
    x = random_dense(2, 40, 1)
    for indices in ((crow.long(), col), (crow, col.long())):
        result = csr_mm_arrays(*indices, values, x, kernel=cpu_kernel)
        for item, a in enumerate(each):
            assert_product(result[item], a, x[item])


def test_what_is_not_finite_stays_in_its_row(cpu_kernel, dtype):
    lengths = [*range(20), *[0, 1] * 40, 17]
    crow = np.cumsum([0, *lengths])
    x = torch.tensor([1, torch.nan, torch.inf], dtype=dtype)
    for entry in range(crow[-1]):
        col = torch.zeros(crow[-1], dtype=torch.int32)
        col[entry] = 1 + entry % 2
        a = csr(crow, col, torch.ones(crow[-1]), (len(lengths), 3), dtype=dtype)
        expected = torch.tensor(lengths, dtype=dtype)
        expected[np.searchsorted(crow, entry, "right") - 1] = x[col[entry]]
        assert_equal(csr_mm(a, x, kernel=cpu_kernel), expected)


def test_the_same_bits_on_any_number_of_threads(cpu_kernel, dtype, threads):
    lengths = torch.randint(7, (30_001,))
    lengths[::997], lengths[::9001] = 300, 2500
    a, x = random_csr(lengths.tolist(), 500, dtype=dtype), random_dense(500, 1, dtype=dtype)
    added, results = random_dense(len(lengths), 3, dtype=dtype)[:, :1], []
    for count in (1, 2, 3, 7):
        threads(count)
        scaled = csr_addmm(added, a, x, beta=0.3, alpha=-1.7)
        results.append(torch.cat([csr_mm(a, x, kernel=cpu_kernel), scaled], 1))
    assert_product(scaled, a, x, input=added, beta=0.3, alpha=-1.7)
    assert all(each.equal(results[0]) for each in results[1:])


@pytest.mark.corrupt
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
@pytest.mark.parametrize("column", [-1, 50, (1 << 31) - 1])
def test_a_bad_column_is_named_wherever_it_lies(cpu_kernel, index, column):
    (crow, col, values), x = arrays(random_csr([3] * 1100, 50, index=index)), random_dense(50)
    for entry in (*range(9), *range(1530, 1545), *range(3280, 3300)):
        bad = col.clone()
        bad[entry] = column
        with pytest.raises(RuntimeError, match=f"but row {entry // 3} has column {column}"):
            csr_mm_arrays(crow, bad, values, x, kernel=cpu_kernel)
