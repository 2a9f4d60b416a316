"""The first things that a new user runs: the demo and the README's example."""

import re
from pathlib import Path

import pytest
import torch
from bench_support import bench, write_suite


def test_demo_on_a_file(tmp_path, capsys):
    folder = write_suite(tmp_path)
    bench("demo", folder / "second.mtx")
    printed = capsys.readouterr().out
    assert "60 x 40 with 480 entries" in printed
    assert re.search(r"torch.sparse.mm +[\d.]+ us", printed)


@pytest.mark.parametrize("name", ["missing.npz", "cut.mtx", "cut.npz", "notes.txt"])
def test_demo_names_a_file_that_it_cannot_read(tmp_path, capsys, name):
    folder = write_suite(tmp_path)
    (folder / "cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n")
    (folder / "cut.npz").write_bytes((folder / "first.npz").read_bytes()[:100])
    with pytest.raises(SystemExit):
        bench("demo", folder / name)
    assert re.search(rf"{name}(, line \d+)?: ", capsys.readouterr().err)


def test_the_readme_example():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    torch.testing.assert_close(names["y"], names["a"].to_dense() @ names["b"], rtol=1e-3, atol=1e-3)
