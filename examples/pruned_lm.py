"""Prunes a language model, converts, saves and reloads it, and generates beside the dense one."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_spmm

from .pruning import METHODS, Sparsity, prune

CALIBRATION = """\
The ferry left the harbour at six, before the fog had lifted. Most of the passengers were asleep,
but a girl at the rail counted the buoys and asked her uncle why some were red and others green.
To make bread, mix 500 grams of flour with water, salt and yeast. Leave the dough in a warm place
until it has doubled, then bake it for about 40 minutes. A matrix is called sparse when most of its
entries are zero; storing only the others saves memory, and sometimes time. Rivers carry sand from
the mountains to the sea, where it settles in layers that slowly turn into stone.
"Could you tell me when the library opens?" "At nine on weekdays, and at ten on Saturdays."
def mean(numbers):
    return sum(numbers) / len(numbers)
The council voted on Tuesday to repair the old bridge, although several members said that a new
one would cost less in the long run. Plants use sunlight to turn water and carbon dioxide into
sugar. If a train travels 120 kilometres in 2 hours, its average speed is 60 kilometres an hour.
Dear Maria, thank you for your letter. We hope to visit in the spring, once the roads are clear.
"""


def _sparsity(text: str) -> Sparsity:
    return "2:4" if text == "2:4" else float(text)


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    add("--sparsity", type=_sparsity, default=0.5, help="the share of zeros in each row, or 2:4")
    add("--method", choices=METHODS, default="wanda")
    add("--calibration", type=Path, help="a text file for wanda; by default, a few sentences")
    add("--prompt", default="The best way to learn a new language is")
    add("--tokens", type=int, default=64, help="to generate")
    add("--out", type=Path, help="a folder in which to keep the converted model")
    add("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--dtype", choices=("float32", "float16", "bfloat16"), help="bfloat16 on a GPU")
    add("--eager", action="store_true", help="on a GPU, do not compile or use CUDA graphs")
    options = parser.parse_args(arguments)
    options.dtype = options.dtype or ("float32" if options.device.type == "cpu" else "bfloat16")
    return options


def _mebibytes(model: torch.nn.Module) -> float:
    """A state dict holds the sparse layers as they are stored."""
    return sum({x.data_ptr(): x.nbytes for x in model.state_dict().values()}.values()) / 2**20


def _measure(label: str, model: Any, prompt: Tensor, options: argparse.Namespace) -> Tensor:  # noqa: ANN401
    """Prints its speed and memory, and gives what it generates.

    On a GPU a small model waits for the host, unless Transformers compiles each step into a CUDA
    graph, which it does for a static cache.
    """
    is_compiled = prompt.is_cuda and not options.eager
    settings = {"min_new_tokens": options.tokens, "max_new_tokens": options.tokens}
    settings |= {"do_sample": False, "attention_mask": torch.ones_like(prompt)}
    settings |= {"cache_implementation": "static"} if is_compiled else {}
    seconds = []
    for _ in range(4 if is_compiled else 2):  # the first runs compile and warm up
        start = time.perf_counter()
        ids: Tensor = model.generate(prompt, **settings)[0].cpu()
        seconds.append(time.perf_counter() - start)
    print(f"{label:<12}{options.tokens / min(seconds):>9.1f} tokens/s{_mebibytes(model):>9.1f} MiB")
    return ids


@torch.no_grad()
def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)

    def load(name: str | Path) -> Any:  # noqa: ANN401
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=options.dtype)
        return model.to(options.device)  # or pass a device_map, which needs Accelerate

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    text = options.calibration.read_text() if options.calibration else CALIBRATION
    ids = tokenizer(text, return_tensors="pt").input_ids[0, :16384]
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids.to(options.device)

    model = load(options.model)
    length = min(len(ids), 512, getattr(model.config, "max_position_embeddings", 512))
    prune(model, options.sparsity, options.method, ids.unfold(0, length, length))
    expected = model(prompt).logits
    dense_ids = _measure("dense", model, prompt, options)

    report: list[str] = []
    torch_spmm.sparsify(model, report=report.append)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        stored = sum(each.stat().st_size for each in folder.glob("*.safetensors")) / 2**20
        del model
        torch.compiler.reset()
        model = load(folder)
    sparse_ids = _measure("torch_spmm", model, prompt, options)

    error = (model(prompt).logits - expected).abs().max() / expected.abs().max()
    print(f"sparsify, {report[-1]}. The files take {stored:.1f} MiB.")
    print(f"The logits differ by up to {float(error):.1e} of the largest.")
    print(f"dense:      {tokenizer.decode(dense_ids)!r}")
    print(f"torch_spmm: {tokenizer.decode(sparse_ids)!r}")


if __name__ == "__main__":
    main()
