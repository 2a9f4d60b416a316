"""Every way of writing reaches every layer and layout, at small and large batches."""

import contextlib
import copy
import pickle
from functools import partial
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from layout_support import holding, two_of_four
from support import assert_equal
from torch.func import functional_call

import torch_spmm
from torch_spmm._prepared import plan
from torch_spmm.nn import GraphAggregate, SparseLinear, SpikeLinear, TileSparseLinear

ROWS, COLUMNS = 96, 256


def _on_path(kind, path, weight):
    layer = kind(weight)
    layer.path = path
    return layer


# By name: how it is made, and its layouts.
LINEAR = {"+".join(each): (SparseLinear, each) for each in plan.HOLDINGS}
LINEAR |= {
    f"{kind.__name__} {path}": (partial(_on_path, kind, path), None)
    for kind in (SpikeLinear, TileSparseLinear)
    for path in kind.paths
}
MATRICES = {
    "graph": (GraphAggregate, None),
    "prepared": (partial(torch_spmm.prepare, assume_finite=True), None),
    "prepared+block_plan": (partial(torch_spmm.prepare, assume_finite=True), ("csr", "block_plan")),
}
LAYERS = LINEAR | MATRICES


def _floats(tensors):
    return {name: each for name, each in dict(tensors).items() if each.is_floating_point()}


def _own(layer):
    return _floats([*layer.named_parameters(), *layer.named_buffers()])


# Each doubles the weights. `twin` is a layer that holds the result.
def _mul(layer, twin, folder):
    for tensor in _own(layer).values():
        tensor.mul_(2)


def _through_data(layer, twin, folder):
    for name, tensor in _own(layer).items():
        tensor.data = _own(twin)[name].clone()


def _foreach(layer, twin, folder):
    torch._foreach_lerp_([*_own(layer).values()], [*_own(twin).values()], 1.0)


def _into_the_state_dict(layer, twin, folder):
    for name, tensor in layer.state_dict().items():
        tensor.copy_(twin.state_dict()[name])


def _load_state_dict(layer, twin, folder):
    layer.load_state_dict(twin.state_dict())


def _load_by_assigning(layer, twin, folder):
    layer.load_state_dict(twin.state_dict(), assign=True)


def _distributed_checkpoint(layer, twin, folder):
    dcp.save(twin.state_dict(), checkpoint_id=folder, no_dist=True)
    dcp.load(layer.state_dict(), checkpoint_id=folder, no_dist=True)


def _collective(layer, twin, folder):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        for name, tensor in _own(layer).items():
            if tensor.is_contiguous():
                dist.all_gather([tensor], _own(twin)[name].clone())
            else:
                dist.all_gather([tensor.t()], _own(twin)[name].t().clone())
            dist.broadcast(tensor, 0)
    finally:
        dist.destroy_process_group()


def _functional_call(layer, twin, folder):
    return partial(functional_call, layer, {name: 2 * each for name, each in _own(layer).items()})


def _merge(layer, twin, folder):
    layer.weight.data += twin.weight / 2


def _through_views(layer, twin, folder):
    layer.weight[:10] = twin.weight[:10]
    for part in layer.weight[10:].t().chunk(2):
        part *= 2


def _out(layer, twin, folder):
    torch.add(layer.weight, layer.weight, out=layer.weight)


def _optimiser(layer, twin, folder):
    layer.weight.grad = -layer.weight
    torch.optim.SGD(layer.parameters(), lr=1).step()


def _assignment(layer, twin, folder):
    layer.weight = torch.nn.Parameter(2 * layer.weight, requires_grad=False)


def _assignment_of_a_tensor(layer, twin, folder):
    layer.weight = 2 * layer.weight


def _into_a_tied_parameter(layer, twin, folder):
    layer.weight = tied = torch.nn.Parameter(layer.weight.clone(), requires_grad=False)
    tied.mul_(2)


def _swap_and_restore(layer, twin, folder):
    layer.weight.data, twin.weight.data = twin.weight.data, layer.weight.data
    kept, layer.weight.data = layer.weight.data, twin.weight.clone()
    layer.weight.data = kept


def _through_a_shared_copy(layer, twin, folder):
    if layer.weight.is_cuda:
        pytest.skip("a process cannot open its own CUDA memory")
    pickle.loads(ForkingPickler.dumps(layer.share_memory())).weight.mul_(2)


def _dense_checkpoint(layer, twin, folder):
    layer.load_state_dict({"weight": 2 * layer.weight})


TO_ANY = [_mul, _through_data, _foreach, _into_the_state_dict, _load_state_dict, _load_by_assigning]
TO_ANY += [_distributed_checkpoint, _collective, _functional_call]
TO_WEIGHT = [_merge, _through_views, _out, _optimiser, _assignment, _dense_checkpoint]
TO_WEIGHT += [_assignment_of_a_tensor, _into_a_tied_parameter, _swap_and_restore]
TO_WEIGHT += [_through_a_shared_copy]
CASES = [(name, write) for name in LAYERS for write in TO_ANY + TO_WEIGHT * (name in LINEAR)]


def _weight(device, name):
    """Small whole numbers, so that every sum is exact."""
    dtype = torch.float16 if name in ("tiles", "two_of_four", "blocks") else torch.float32
    return two_of_four(ROWS, COLUMNS).to_dense().sign().to(device, dtype)


def _check(call, name, weight, batches=(1, 4, 512)):
    for batch in batches:
        x = (torch.rand(batch, COLUMNS) < 0.2).to(weight)
        result = call(x) if name in LINEAR else call(x.t()).t()
        assert_equal(result, x.float() @ weight.float().t())


def _packing(name):
    layouts = LAYERS[name][1]
    return holding(*layouts) if layouts else contextlib.nullcontext()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:.*TypedStorage")
@pytest.mark.parametrize(("name", "write"), CASES, ids=lambda each: getattr(each, "__name__", each))
def test_a_write_is_seen(device, name, write, tmp_path):
    weight, make = _weight(device, name), LAYERS[name][0]
    with _packing(name):
        layer = make(weight)
        _check(layer, name, weight)
        call = write(layer, make(2 * weight), tmp_path) or layer
    _check(call, name, 2 * weight)


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_may_change_the_pattern(device, name, mode):
    weight = _weight(device, name)
    with _packing(name):
        layer = LAYERS[name][0](weight)
    twin, delta = copy.deepcopy(layer), torch.randint_like(weight, 2)
    with mode():
        layer.weight.data += delta
    _check(layer, name, weight + delta)
    _check(twin, name, weight)


@pytest.mark.parametrize("kind", [SparseLinear, SpikeLinear, TileSparseLinear])
@pytest.mark.parametrize("batch", [1, 4096])
def test_a_write_to_the_bias_is_seen(device, kind, batch):
    layer = kind(torch.eye(512, device=device), torch.zeros(512))
    x = torch.zeros(batch, 512, device=device)
    layer.bias.add_(1)
    assert_equal(layer(x), x + 1)
    layer.bias = torch.full_like(layer.bias, 2)
    assert_equal(layer(x), x + 2)


@pytest.mark.parametrize("kind", [SparseLinear, SpikeLinear, TileSparseLinear])
def test_copies_keep_ties(kind):
    model = torch.nn.ModuleList([kind(torch.eye(40)), kind(torch.eye(40))])
    model[1].weight = model[0].weight
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.double()):
        assert twin[1].weight is twin[0].weight


@pytest.mark.cuda
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("batch", [1, 512])
def test_a_captured_graph_follows_a_load_and_never_reads_freed_memory(name, batch):
    weight, make = _weight("cuda", name), LAYERS[name][0]
    x, graph = (torch.rand(batch, COLUMNS) < 0.2).to(weight), torch.cuda.CUDAGraph()
    other = weight * (torch.arange(COLUMNS, device="cuda") < 100)
    with _packing(name):
        layer = make(weight)
        call = (lambda: layer(x)) if name in LINEAR else (lambda: layer(x.t()).t())
        call()
        with torch.cuda.graph(graph):
            result = call()
        layer.load_state_dict(make(2 * weight).state_dict())
        graph.replay()
        assert_equal(result, 2 * x @ weight.t())
        layer.load_state_dict(make(other).state_dict())
    assert_equal(call(), x @ other.t())
    litter = [torch.full((1 << size,), -1, device="cuda") for size in [*range(6, 16)] * 8]
    graph.replay()
    assert any(torch.equal(result, x @ each.t()) for each in (2 * weight, other))
    del litter
