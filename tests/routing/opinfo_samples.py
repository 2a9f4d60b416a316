"""Runs PyTorch's OpInfo samples under enable(), with each matrix in turn in each sparse layout.

It is a program of its own, as importing PyTorch's test suite changes global settings.
"""

import sys
from collections import Counter
from functools import partial
from itertools import product

import torch
from routing_support import LAYOUTS, assert_same, with_and_without
from torch.testing._internal.common_methods_invocations import op_db

# The places of each operator's two factors among its arguments.
FACTORS = {
    "mm": (0, 1),
    "matmul": (0, 1),
    "mv": (0, 1),
    "addmm": (1, 2),
    "addmv": (1, 2),
    "nn.functional.linear": (0, 1),
    "sparse.mm": (),  # its samples are sparse already
}


def widened(argument):
    return argument.to_dense().cpu().double() if torch.is_tensor(argument) else argument


def variants(op, arguments):
    yield arguments
    for place, layout in product(FACTORS[op.name], ("coo", "csr", "csc")):
        if arguments[place].dim() == 2:
            yield [*arguments[:place], LAYOUTS[layout](arguments[place]), *arguments[place + 1 :]]


def exact(op, arguments, options):
    if op.name == "sparse.mm":
        a, b, reduce = arguments
        return op(a.cpu().double(), widened(b), reduce)
    return op(*map(widened, arguments), **options)


def check(op, arguments, options):
    """Returns whether our kernels ran."""
    ours, theirs, routed = with_and_without(partial(op, *arguments, **options))
    if not routed:
        assert_same(ours, theirs)
        return False
    if not torch.is_tensor(ours):  # PyTorch has failed in a step after the product
        assert not torch.is_tensor(theirs), ours
        return False
    # Samples lie in [-9, 9], and a sum in float32 of at most 20 terms is rounded to their dtype.
    error = 81 * (20 * torch.finfo(torch.float32).eps + 4 * torch.finfo(ours.dtype).eps)
    torch.testing.assert_close(widened(ours), exact(op, arguments, options), rtol=0, atol=error)
    if torch.is_tensor(theirs):
        assert_same(ours, theirs, rtol=0, atol=8 * error)
    return True


def main(device):
    routed = Counter()
    for op, dtype in product(op_db, (torch.float32, torch.bfloat16)):
        if op.name not in FACTORS or op.variant_test_name == "decomposed":
            continue
        for sample in op.sample_inputs(device, dtype):
            for arguments in variants(op, [sample.input, *sample.args]):
                try:
                    routed[op.name] += check(op, arguments, sample.kwargs)
                except AssertionError as error:
                    raise AssertionError(f"{op.name} of {arguments}, {sample.kwargs}") from error
    assert all(routed[name] > 0 for name in FACTORS), routed
    print(dict(routed))


if __name__ == "__main__":
    main(sys.argv[1])
