"""The benchmark suite, its check for regressions, and the profiler."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import scipy.sparse
import torch

from bench import figures, loading, matrices, profile
from bench.suite import __main__ as suite
from bench.suite import sweeps

SWEEPS = """
- {op: [csr_mm, spgemm], size: [32, 64], sparsity: [0.8, 0.9], width: 8}
- {op: [prepared, linear, tile_mm, spike_mm, gemm], size: 64, sparsity: 0.5, width: 16}
- {op: csr_mm, matrix: "permuted:banded50x3", width: 7, kernels: [portable, staged]}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "sweeps.yaml").write_text(SWEEPS)
    suite.main([str(folder / "sweeps.yaml"), "--out", str(folder)])
    return folder


def test_results(out, capsys):
    results = json.loads((out / "results.json").read_text())["results"]
    with (out / "results.csv").open() as file:
        assert [float(row["median"]) for row in csv.DictReader(file)] == [
            r["median"] for r in results
        ]
    ours = [each for each in results if each["role"] == "ours"]
    assert len(ours) == 14
    assert all(0 < each["low"] <= each["median"] <= each["high"] for each in ours)
    assert all(0 < each["floor_share"] < 1 for each in ours)
    assert ours[0]["gflops"] == pytest.approx(2 * 32 * 6 * 8 / ours[0]["median"] / 1e3, abs=2e-3)
    assert sorted(bool(each["error"]) for each in results if each["role"] == "forced") == [
        False,
        True,
    ]
    assert {path.stem for path in out.glob("*.png")} == {"sparsity", "size", "winners"}
    suite.main(["--redraw", str(out / "results.json"), "--out", str(out / "again")])
    assert "32 at 80% zero, N = 8, float32" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1"])
def test_a_name_stays_text_in_a_spreadsheet(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(f"{name}.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1")
    Path("s.yaml").write_text(f"- {{op: csr_mm, matrix: ['{name}.mtx', '{name}-lost.mtx']}}")
    with pytest.raises(SystemExit, match="failed in 1 cases"):
        suite.main(["s.yaml", "--out", "."])
    with Path("results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["case"].startswith(f"'{name},")
    assert rows[-1]["error"].startswith(f"'{name}-lost.mtx")
    assert json.loads(Path("results.json").read_text())["results"][0]["case"].startswith(name)


def test_failures_are_recorded_and_the_sweep_goes_on(tmp_path, monkeypatch):
    def refuse(*operands):
        raise RuntimeError("insufficient resources")

    monkeypatch.setattr(torch.sparse, "mm", refuse)
    (tmp_path / "s.yaml").write_text("- {op: csr_mm, matrix: [missing.mtx, rmat5]}")
    with pytest.raises(SystemExit, match="failed in 1 cases"):
        suite.main([str(tmp_path / "s.yaml"), "--out", str(tmp_path)])
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert "missing.mtx" in results[0]["error"]
    assert [each["error"] for each in results[1:3]] == ["", "insufficient resources"]


@pytest.mark.parametrize(
    ("place", "change", "regresses"),
    [
        (0, lambda r: {}, False),
        (0, lambda r: {"low": r["high"], "median": 2 * r["high"], "high": 3 * r["high"]}, False),
        (0, lambda r: dict.fromkeys(("low", "median", "high"), 1.1 * r["high"]), True),
        (0, lambda r: {"error": "wrong"}, True),
        (1, lambda r: dict.fromkeys(("low", "median", "high"), 9 * r["high"]), False),
    ],
    ids=["same", "within the spread", "slower", "fails", "a peer is slower"],
)
def test_regressions(out, tmp_path, place, change, regresses, capsys):
    document = json.loads((out / "results.json").read_text())
    document["results"][place] |= change(document["results"][place])
    (tmp_path / "new.json").write_text(json.dumps(document))
    arguments = ["--compare", str(out / "results.json"), str(tmp_path / "new.json")]
    if regresses:
        with pytest.raises(SystemExit, match="slower"):
            suite.main(arguments)
    else:
        suite.main(arguments)
    assert f"\n{int(regresses)} regressions" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op: csr_mm", "expected a list"),
        ("- {op: csr_mm}", "sweep 1: .* either a size or a matrix"),
        ("- {op: csr_mm, size: 8}\n- {op: csr, size: 8}", "sweep 2: expected op to be one of"),
        ("- {op: csr_mm, size: 8, sparsity: 90}", "expected sparsity to be in"),
        ("- {op: csr_mm, size: 8, widht: 9}", "but got 'widht'"),
        ("- {op: gemm, matrix: rmat5}", "a matrix takes"),
        ("- {op: [", "line 1"),
    ],
)
def test_mistakes_in_a_sweep(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(ValueError, match=f"(?s)s.yaml.*{message}"):
        sweeps.read(tmp_path / "s.yaml", None)


@pytest.mark.parametrize("name", ["quick", "full", "unusual"])
def test_the_shipped_sweeps_are_valid(name):
    assert sweeps.read(Path(__file__).parents[1] / "bench" / "sweeps" / f"{name}.yaml", None)


def test_more_generators():
    def dense(name):
        pattern = matrices.get(name, "cpu")
        return pattern.with_values(torch.ones(pattern.nnz)).to_dense()

    assert torch.equal(dense("banded9x3"), torch.ones(9, 9).triu(-1).tril(1))
    assert torch.equal(dense("blocks5x3"), torch.block_diag(torch.ones(3, 3), torch.ones(2, 2)))
    assert dense("scattered4x900x50").shape == (4, 900)
    shuffled = dense("permuted:banded9x3")
    assert shuffled.sum(1).sort().values.tolist() == [2, 2] + [3] * 7
    assert not torch.equal(shuffled, dense("banded9x3"))


def test_loading_benchmark(tmp_path):
    for path in loading._write(tmp_path, 500):
        assert loading._with_scipy(path).nnz > 100
        assert loading._measure(path, True)[0] > 0


@pytest.mark.cuda
@pytest.mark.skipif(shutil.which("ncu") is None, reason="needs Nsight Compute")
def test_profile(tmp_path):
    profile.main(["csr_mm", "--matrix", "rmat14", "--algorithm", "staged", "--out", str(tmp_path)])
    with (tmp_path / "metrics.csv").open() as file:
        first = next(csv.DictReader(file))
    assert "staged" in first["kernel"]
    assert all(float(first[name]) >= 0 for name in profile.METRICS)
    assert "bound by" in (tmp_path / "summary.txt").read_text()
    assert (tmp_path / "report.ncu-rep").stat().st_size > 0


def test_figures_go_on_after_a_failure(tmp_path):
    scipy.sparse.save_npz(tmp_path / "cora.npz", scipy.sparse.eye_array(40, format="csr"))
    arguments = [str(tmp_path), "--out", str(tmp_path / "out"), "--only"]
    with pytest.raises(SystemExit, match=r"These failed: networks, eager$"):
        figures.main([*arguments, "networks", "prepared", "eager"])
    assert len(json.loads((tmp_path / "out" / "prepared.json").read_text())["results"]) == 2
