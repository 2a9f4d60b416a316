"""Runs a call with routing on and off, and sees whose kernels ran."""

import torch

import torch_spmm

LAYOUTS = {
    "coo": lambda x: x.to_sparse(),
    "uncoalesced": lambda x: in_shuffled_halves(x.to_sparse()),
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr(16 if x.shape[0] % 16 == x.shape[1] % 16 == 0 else 1),
    "bsc": lambda x: x.to_sparse_bsc(16 if x.shape[0] % 16 == x.shape[1] % 16 == 0 else 1),
}


def in_shuffled_halves(a):
    order = torch.randperm(2 * a._nnz(), device=a.device)
    indices, values = a.indices().repeat(1, 2), a.values().repeat(2) / 2
    return torch.sparse_coo_tensor(indices[:, order], values[order], a.shape)


def outcome(call):
    """The call's result, or its error."""
    try:
        return call()
    except (RuntimeError, IndexError) as error:
        return error


def watched(call):
    """The call's outcome, and how many products went to our kernels."""
    with torch.autograd.profiler.profile() as profile:
        result = outcome(call)
    return result, sum(e.name.startswith("spmm::_layout_product") for e in profile.function_events)


def with_and_without(call):
    """The outcome under enable(), PyTorch's own, and how many products were ours."""
    theirs = outcome(call)
    with torch_spmm.enable():
        ours, routed = watched(call)
    return ours, theirs, routed


def assert_same(ours, theirs, **tolerances):
    """The same error; or the same values, shape, dtype, device, layout and strides that matter."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        assert repr(ours) == repr(theirs)
        return
    torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerances)
    if isinstance(ours, torch.Tensor) and ours.layout == torch.strided and ours.numel() > 0:
        for size, our_stride, their_stride in zip(
            ours.shape, ours.stride(), theirs.stride(), strict=True
        ):
            assert size == 1 or our_stride == their_stride
