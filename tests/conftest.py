import os
import sys
from itertools import dropwhile

import hypothesis
import pytest
import torch

import torch_spmm
from bench.precision import PRECISIONS, precision_setting, sums_in_float32

CUDA_KERNELS = ("thread", "vector", "block", "scan", "stream", "staged", "panel")
# Those that this processor has; the first is the automatic choice.
_WIDEST = torch_spmm.explain(torch.eye(1).to_sparse_csr(), torch.ones(1)).kernel
CPU_KERNELS = tuple(dropwhile(lambda name: name != _WIDEST, ("avx512", "avx2", "portable")))

# The same examples on every run; SPMM_EXAMPLES asks for more of them.
hypothesis.settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("SPMM_EXAMPLES", 25)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="i/n runs every nth test, from the ith")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("shard").split("/"))
    items[:] = items[first::step]
    if torch.cuda.is_available():
        memory = torch.cuda.get_device_properties(0).total_memory
        skips = {"large": "needs a GPU with 48 GiB"} if memory < 48 << 30 else {}
    else:
        skips = {"cuda": "needs a GPU"}
    for item in items:
        for marker, reason in skips.items():
            if item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    """Dynamo counts a function's compilations across tests, and stops compiling it at 8."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


@pytest.fixture
def float64():
    """No membrane then comes within rounding of its threshold, so spikes must be the same."""
    torch.set_default_dtype(torch.float64)
    with torch.no_grad():
        yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def exact_inference():
    """cuDNN's float32 convolutions use TF32 by default."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def wide_sums():
    with sums_in_float32():
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param(("cpu", None), id="cpu"),
        *(pytest.param(("cpu", name), id=f"cpu-{name}") for name in CPU_KERNELS[1:]),
        pytest.param(("cuda", None), id="cuda", marks=pytest.mark.cuda),
        *(pytest.param(("cuda", name), id=name, marks=pytest.mark.cuda) for name in CUDA_KERNELS),
    ]
)
def backend(request):
    """A device and a kernel to force on it; None is the automatic choice."""
    return request.param


@pytest.fixture
def threads():
    """Sets PyTorch's number of threads, until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(params=CPU_KERNELS)
def cpu_kernel(request):
    return request.param


@pytest.fixture(params=["float32", "float64", "float16", "bfloat16"])
def dtype(request):
    return getattr(torch, request.param)


@pytest.fixture(params=["float32", "tf32", "float16", "bfloat16"])
def precision(request):
    """A dtype of the tensor cores, under the setting that goes with it."""
    with precision_setting(request.param):
        yield PRECISIONS[request.param]
