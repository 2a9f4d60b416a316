"""torch-spmm."""

import gzip
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import matplotlib.image
import pytest
import torch

from bench.__main__ import main as bench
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
        (["g.csv", "--source", "a", "--target", "b"], "expected 'a' to be one of the columns"),
        (["g.csv", "--num-nodes", "2"], "the node 3 does not fit --num-nodes 2"),
        (["g.csv", "--plot", "g.csv"], "expected the picture's name"),
        (["g.csv", "--plot", "nowhere/g.png"], "folder does not exist"),
        (["g.csv", "--width", str(10**12)], "try a smaller one"),
    ],
)
def test_errors_are_one_line(graph, arguments, message):
    Path("bad.csv").write_text("4,1\n1,x\n")
    with pytest.raises(SystemExit, match=f"^torch-spmm: .*{message}"):
        main(["compare", *arguments])


@pytest.mark.parametrize(
    ("name", "picture"),
    [("g.v1.csv", "g.v1.png"), ("g.v1.csv.gz", "g.v1.png"), ("g.v2", "g.v2.png"), ("h", "h.png")],
)
def test_the_picture_keeps_the_whole_name(graph, name, picture):
    contents = Path(graph).read_bytes()
    Path(name).write_bytes(gzip.compress(contents) if name.endswith(".gz") else contents)
    main(["compare", name, "--device", "cpu", "--plot"])
    assert [path.name for path in Path().glob("*.png")] == [picture]


@pytest.mark.parametrize(
    ("contents", "named", "options", "size"),
    [
        ("edge,a,b\n0,5,7\n1,7,9\n", "--source and --target", "--source a --target 2", 10),
        ("0,1\n5,7\n", "--header or --no-header", "--header", 8),
        ("from,to\nann,bob\n", "pass --renumber,", "--renumber", 2),
        ("4 1\n0 570000000\n", "--renumber.* --num-nodes", "--renumber --no-header", 4),
        ("a;b\n1.200;5\n", "--decimal '.' or --decimal ','", "--decimal ,", 1201),
    ],
)
def test_a_message_names_the_option(graph, capsys, contents, named, options, size):
    Path("e.csv").write_text(contents)
    with pytest.raises(SystemExit, match=f"e.csv, line .*{named}"):
        main(["compare", "e.csv"])
    main(["compare", "e.csv", "--device", "cpu", *options.split()])
    assert f"e.csv: {size} x {size} with" in capsys.readouterr().out


@pytest.mark.parametrize(
    "run", [lambda words: bench(["demo", *words]), lambda words: main(["compare", *words])]
)
@pytest.mark.parametrize(
    "contents",
    [
        ",0,1\n0,5,7\n1,7,9\n",
        ",0,1,2\n0,5.0,7.0,0.5\n1,7.0,9.0,1.5\n",
        ",user,item\n0,5,7\n1,7,9\n",
        ",a,b,score\n0,5,7,0.5\n1,7,9,1.5\n",
        ",source,target,correlation,created_at\n0,5,7,,1082040961\n1,7,9,0.5,1082040962\n",
    ],
)
def test_the_pattern_of_what_pandas_writes(graph, capsys, run, contents):
    Path("e.csv").write_text(contents)
    run(["e.csv"])
    assert "e.csv: 10 x 10 with 2 entries" in capsys.readouterr().out


def test_the_demo_on_a_suitesparse_archive(graph, capsys):
    Path("m").mkdir()
    Path("m/m.mtx").write_text("%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 1e-60")
    with tarfile.open("m.tar.gz", "w:gz") as archive:
        archive.add("m")
    bench(["demo", "m.tar.gz"])
    assert "m.tar.gz: 3 x 3 with 2 entries" in capsys.readouterr().out


@pytest.mark.whole_process
def test_info(capsys):
    command = [sys.executable, "-m", "torch_spmm", "info"]
    printed = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    assert torch.__version__ in printed
    assert re.search(
        r"architectures +" + (r"\d" if torch.ops.spmm._has_cuda() else "none"), printed
    )
    assert (torch.cuda.get_device_name() if torch.cuda.is_available() else "none") in printed
    main(["info", "--library"])
    assert Path(capsys.readouterr().out.strip()).is_file()
