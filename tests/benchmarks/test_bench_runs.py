"""A run's files, the check for regressions, and the profiler."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from bench_support import bench, write_suite

from bench import profile, records, search, sweeps

SWEEPS = """
- {op: [csr_mm, spgemm], size: [32, 64], sparsity: [0.8, 0.9], width: 8}
- {op: [prepared, linear, tile_mm, spike_mm, gemm], size: 64, sparsity: 0.5, width: 16}
- {op: csr_mm, matrix: "permuted:banded50x3", width: 7, kernels: [portable, staged]}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "sweeps.yaml").write_text(SWEEPS)
    bench("run", folder / "sweeps.yaml", "--out", folder)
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
    bench("redraw", out / "results.json", "--out", out / "again")
    assert "32 at 80% zero, N = 8, float32" in capsys.readouterr().out


def test_the_search_races_every_family(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(search.MOST_ELEMENTS, "cpu", 1 << 10)
    bench("search", "--cases", str(len(search.FAMILIES)), "--device", "cpu", "--out", tmp_path)
    results = records.read(tmp_path / "results.json")[1]
    for role in ("ours", "peer"):
        assert {each.op for each in results if each.role == role} == set(search.FAMILIES)
    lowest = capsys.readouterr().out.partition("The lowest:")[2]
    ratios = [float(each) for each in re.findall(r"(?m)^  ([\d.]+)x", lowest)]
    assert len(ratios) == 10
    assert ratios == sorted(ratios)


@pytest.mark.parametrize("device_type", search.MOST_ELEMENTS)
def test_a_seed_fixes_the_cases_of_each_op(device_type):
    def labels(seed, ops):
        points = search.points(seed, 50 * len(ops), ops, device_type)
        return [point.label for point in points if point.op == "spike_mm"]

    assert labels(1, [*search.FAMILIES]) == labels(1, ["spike_mm"]) != labels(2, ["spike_mm"])
    assert len(set(labels(1, ["spike_mm"]))) == 50


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1"])
def test_a_name_stays_text_in_a_spreadsheet(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(f"{name}.mtx").write_text("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1")
    Path("s.yaml").write_text(f"- {{op: csr_mm, matrix: ['{name}.mtx', '{name}-lost.mtx']}}")
    with pytest.raises(SystemExit, match="failed in 1 cases"):
        bench("run", "s.yaml", "--out", ".", "--no-plots")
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
        bench("run", tmp_path / "s.yaml", "--out", tmp_path, "--no-plots")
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
    arguments = ["compare", str(out / "results.json"), str(tmp_path / "new.json")]
    if regresses:
        with pytest.raises(SystemExit, match="slower"):
            bench(*arguments)
    else:
        bench(*arguments)
    assert f"\n{int(regresses)} regressions" in capsys.readouterr().out


def test_the_profiler_finds_whom_it_is_asked_for(device):
    (point,) = sweeps.points({"op": ["csr_mm"], "matrix": ["rmat5"]}, None)
    kernel = "staged" if device == "cuda" else "portable"
    for name in ("torch_spmm", "torch", kernel):
        entrant = profile.entrant(point, name, device)
        assert name in (entrant.name, entrant.variant)
        entrant.check(entrant.make_calls()[0]())


@pytest.mark.cuda
@pytest.mark.skipif(shutil.which("ncu") is None, reason="needs Nsight Compute")
def test_profile(tmp_path):
    bench("profile", "--matrix", "rmat14", "--algorithm", "staged", "--out", tmp_path)
    with (tmp_path / "metrics.csv").open() as file:
        first = next(csv.DictReader(file))
    assert "staged" in first["kernel"]
    assert all(float(first[name]) >= 0 for name in profile.METRICS)
    assert "bound by" in (tmp_path / "summary.txt").read_text()
    assert (tmp_path / "report.ncu-rep").stat().st_size > 0


def test_each_sweep_has_a_folder_and_runs_after_a_failure(tmp_path, capsys):
    folder = write_suite(tmp_path)
    (folder / "first.npz").rename(folder / "cora.npz")
    out = folder / "out"
    options = ["--matrices", str(folder), "--out", str(out), "--no-plots"]
    with pytest.raises(SystemExit, match="failed in 4 cases"):
        bench("run", "networks", "eager", "cpu", *options)
    cases = {
        path.parent.name: [
            r["error"] for r in json.loads(path.read_text())["results"] if r["role"] == "ours"
        ]
        for path in out.glob("*/results.json")
    }
    assert ["nmnist-spikes" in error for error in cases["networks"]] == [True] * 3
    assert cases["eager"][0] == ""
    assert "rajat01" in cases["eager"][1]
    assert cases["cpu"] == [""] * 6
    means = r"csr_mm float32 real +4 cases: [\d.]+x torch"
    assert re.search(means, (out / "cpu" / "summary.txt").read_text())
    assert re.search(means, capsys.readouterr().out)
