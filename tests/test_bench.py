"""The benchmark, the demo and the README's example."""

import json
import re
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse
import torch
from support import small_a, small_x

from bench import __main__ as bench
from bench import activations, demo, linear, matrices, networks, neurons, tiles
from torch_spmm._compare.reference import Reference


@pytest.fixture
def folder(tmp_path):
    matrix = scipy.sparse.random(60, 40, density=0.2, format="csr", random_state=0)
    scipy.sparse.save_npz(tmp_path / "first.npz", matrix)
    scipy.io.mmwrite(tmp_path / "second.mtx", matrix)
    return tmp_path


def test_table_and_json(folder, device, capsys):
    saved = folder / "results.json"
    bench.main([str(folder), "--suite", "real", "--device", device, "--json", str(saved)])
    results = json.loads(saved.read_text())["results"]
    assert [(each["matrix"], each["width"], each["nnz"]) for each in results] == [
        (name, width, 480) for name in ("first", "second") for width in (32, 256)
    ]
    for each in results:
        assert set(each["peers"]) == (
            {"torch"} if device == "cpu" else {"torch", "cusparse", "dense"}
        )
        assert each["ratios"]["torch"] == pytest.approx(
            each["peers"]["torch"] / each["microseconds"]
        )
        assert each["gflops"] == pytest.approx(2 * 480 * each["width"] / each["microseconds"] / 1e3)
    assert re.search(r"float32 real +4 cases: [\d.]+x torch", capsys.readouterr().out)


def test_generators():
    stencil = matrices.get("stencil5", "cpu")
    assert stencil.nnz == 13**3
    assert stencil.col[:8].tolist() == [0, 1, 5, 6, 25, 26, 30, 31]
    assert (matrices.get("uniform64x9", "cpu").col.view(64, 9).diff() > 0).all()
    assert (matrices.get("drawn64x9", "cpu").col.view(64, 9).diff() < 0).any()
    lengths = matrices.get("rmat10", "cpu").crow.diff()
    assert len(lengths) == 1024
    assert lengths.max() > 20 * lengths.float().mean()


@pytest.mark.parametrize("error", [1e-3, torch.nan])
def test_the_reference_notices_one_wrong_element(error):
    reference = Reference(small_a(), small_x())
    result = small_a().to_dense() @ small_x()
    reference.check(result)
    result[2, 1] += error
    with pytest.raises(ArithmeticError, match="1 of 6"):
        reference.check(result)


def test_demo_on_a_file(folder, capsys):
    demo.main([str(folder / "second.mtx")])
    printed = capsys.readouterr().out
    assert "60 x 40 with 480 entries" in printed
    assert re.search(r"torch.sparse.mm +[\d.]+ us", printed)


@pytest.mark.parametrize("name", ["missing.npz", "cut.mtx", "cut.npz", "notes.txt"])
def test_demo_names_a_file_that_it_cannot_read(folder, capsys, name):
    (folder / "cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n")
    (folder / "cut.npz").write_bytes((folder / "first.npz").read_bytes()[:100])
    with pytest.raises(SystemExit):
        demo.main([str(folder / name)])
    assert re.search(rf"{name}(, line \d+)?: ", capsys.readouterr().err)


def test_the_readme_example():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    torch.testing.assert_close(names["y"], names["a"].to_dense() @ names["b"], rtol=1e-3, atol=1e-3)


def test_prepared_and_linear_benchmarks(folder, capsys):
    saved = folder / "results.json"
    bench.main(["--matrix", "rmat8", "--width", "8", "--prepared", "--json", str(saved)])
    assert json.loads(saved.read_text())["results"][0]["prepare_microseconds"] > 0
    linear.main(["--size", "64", "--kept", "0.1", "--batch", "2", "--json", str(saved)])
    for each in json.loads(saved.read_text())["results"]:
        assert each["ratio"] == pytest.approx(each["dense"] / each["microseconds"], rel=0.02)
    assert "float16" in capsys.readouterr().out


def _results(main, folder, *arguments):
    saved = folder / "results.json"
    main([*map(str, arguments), "--json", str(saved)])
    return json.loads(saved.read_text())["results"]


def test_tile_benchmark(folder):
    sizes = "--shape", "64x128x96", "--sparsity", 0.5, "--layout", "nt", "--precision", "float32"
    result, other = _results(tiles.main, folder, *sizes, "--no-bsr", "--kernel", "basic", "gemm")
    assert (result["kernel"], other["kernel"]) == ("basic", "gemm")
    assert result["dense"] == min(result["peers"].values())
    direct = {"SGEMM", "cuBLASLt 0"} if torch.cuda.is_available() else set()
    assert all(result["peers"][name] > 0 for name in {"torch.mm", *direct})
    live = torch.ops.spmm.tile_mask(tiles.tile_sparse(160, 320, 16, 0.75, "cpu"), 16)
    assert live.sum() == 50


@pytest.mark.parametrize("layer", ["spike", "tile"])
def test_activation_benchmark(folder, layer):
    sizes = "--size", 64, "--batch", 40, "--rate", 0.25, "--precision", "float32"
    (result,) = _results(activations.main, folder, layer, *sizes)
    assert result["path"] in activations.LAYERS[layer].paths


def test_spiking_benchmarks(folder):
    scipy.sparse.save_npz(folder / "square.npz", scipy.sparse.random(80, 80, 0.2, "csr").ceil())
    sizes = folder / "square.npz", "--steps", 20, "--batch", 4
    results = _results(neurons.main, folder, *sizes, "--size", 64)
    assert [each["weights"] for each in results] == ["none", "dense", "square"]
    assert len({each["peer"] for each in _results(networks.main, folder, *sizes)}) == 3
