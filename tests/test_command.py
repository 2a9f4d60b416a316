"""torch-spmm."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest
import torch

from torch_spmm._cli import main


@pytest.fixture
def graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("g.csv").write_text("source,target,weight\n0,1,1e300\n0,2,1\n0,3,1\n3,0,2\n")
    return "g.csv"


def test_compare(graph, device, dtype, capsys):
    main(["compare", graph, "-n", "8", "--device", device, "--dtype", str(dtype)[6:], "--plot"])
    printed = capsys.readouterr().out
    assert "g.csv: 4 x 4 with 4 entries" in printed
    assert "least 0, median 0, mean 1.0, most 3, deviation 1.2; 2 rows are empty" in printed
    assert re.search(r"\nkernel \w+: \w", printed)
    assert re.search(r"torch.sparse.mm +([\d.]+ us|not timed: \S)", printed)
    for name in ["torch_spmm", "dense", *["cuSPARSE"] * (device == "cuda")]:
        assert re.search(rf"\n{name} +[\d.]+ us", printed)
    assert matplotlib.image.imread("g.png").std() > 0.05


def test_a_matrix_with_no_entries(graph, device, capsys):
    Path("z.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 2 0\n")
    main(["compare", "z.mtx", "--device", device, "--plot", "z.svg"])
    assert "3 rows are empty" in capsys.readouterr().out
    assert Path("z.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mtx"], "No such file or directory: 'missing.mtx'"),
        (["bad.csv"], "bad.csv, line 2: expected a column index"),
        (["g.csv", "--plot", "g.csv"], "expected the picture's name"),
        (["g.csv", "--plot", "nowhere/g.png"], "folder does not exist"),
        (["g.csv", "--width", str(10**12)], "try a smaller one"),
    ],
)
def test_errors_are_one_line(graph, arguments, message):
    Path("bad.csv").write_text("0,1\n1,x\n")
    with pytest.raises(SystemExit, match=f"^torch-spmm: .*{message}"):
        main(["compare", *arguments])


@pytest.mark.whole_process
def test_info(capsys):
    command = [sys.executable, "-m", "torch_spmm", "info"]
    printed = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[1])
    assert torch.__version__ in printed
    assert re.search(
        r"architectures +" + (r"\d" if torch.ops.spmm._has_cuda() else "none"), printed
    )
    assert (torch.cuda.get_device_name() if torch.cuda.is_available() else "none") in printed
    main(["info", "--library"])
    assert Path(capsys.readouterr().out.strip()).is_file()
