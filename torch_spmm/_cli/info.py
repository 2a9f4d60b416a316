"""`torch-spmm info`."""

import platform
from importlib import metadata

import torch

from .. import _build, _library


def _version() -> str:
    try:
        return metadata.version("torch_spmm")
    except metadata.PackageNotFoundError:
        return "from a checkout"


def _gpus() -> list[str]:
    cards = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    return [
        f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} "
        f"multiprocessors, {card.total_memory / 2**30:.0f} GiB"
        for card in cards
    ]


def report() -> str:
    built = _build.read_stamp(_library.PATH)["TORCH_CUDA_ARCH_LIST"]
    lines = {
        "torch_spmm": _version(),
        "PyTorch": f"{torch.__version__}, CUDA {torch.version.cuda or 'none'}",
        "Python": platform.python_version(),
        "library": str(_library.PATH),
        "architectures": built if torch.ops.spmm._has_cuda() else "none: built for the CPU only",
        "CPU": f"{platform.machine()}, {torch.get_num_threads()} threads",
        "GPU": "; ".join(_gpus() if torch.cuda.is_available() else ["none"]),
    }
    return "\n".join(f"{name:<15}{value}" for name, value in lines.items())
