"""Sweep files, their keys on the command line, and the baseline's cases."""

import re
from pathlib import Path

import pytest
from bench_support import bench, write_suite

from bench import records, sweeps

ROOT = Path(__file__).parents[2]
SHIPPED = sorted(path.stem for path in (ROOT / "bench" / "sweeps").glob("*.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op: csr_mm", "expected a list"),
        ("- {op: csr_mm}", "sweep 1: .* either a size or a matrix"),
        ("- {op: csr_mm, size: 8}\n- {op: csr, size: 8}", "sweep 2: expected op to be one of"),
        ("- {op: csr_mm, size: 8, sparsity: 90}", "expected sparsity to be in"),
        ("- {op: csr_mm, size: 8, widht: 9}", "but got 'widht'"),
        ("- {op: gemm, matrix: rmat5}", "but got 'matrix'"),
        ("- {op: csr_mm, matrix: rmat5, sparsity: 0.5}", "a matrix takes no sparsity"),
        ("- {op: [csr_mm, gemm], matrix: rmat5}", "a size for gemm"),
        ("- {op: network, size: 8}", "network to be given a library"),
        ("- {size: 8}", "a mapping with an op"),
        ("- {op: [", "line 1"),
    ],
)
def test_mistakes_in_a_sweep(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(ValueError, match=f"(?s)s.yaml.*{message}"):
        sweeps.read(tmp_path / "s.yaml", None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --size 8 --width 0", "expected width to be a positive integer, but got 0"),
        ("run --size 8 --bias", "but got 'bias'"),
        ("run quick --bias", "no op of these sweeps takes bias"),
        ("run eager", "needs --matrices"),
        ("run quick quick", "different names"),
        ("profile --size 8 16", "describe one point"),
    ],
)
def test_mistakes_on_the_command_line(tmp_path, capsys, words, message):
    with pytest.raises(SystemExit):
        bench(*words.split(), "--out", tmp_path)
    assert message in capsys.readouterr().err


def test_keys_change_a_sweep():
    changes = {"op": ["csr_mm", "spgemm"], "matrix": ["rmat5"], "column_major": [True]}
    quick = sweeps.read(sweeps.find("quick"), None, changes)
    assert [(point.op, point.label) for point in quick] == [
        ("csr_mm", "rmat5, N = 64, float32, column_major"),
        ("spgemm", "rmat5, float32"),
    ]


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_sweep_is_valid_and_the_manual_runs_it(name, tmp_path):
    assert sweeps.read(sweeps.find(name), write_suite(tmp_path))
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert re.search(rf"python -m bench run (\w+ )*{name}\b", manual)


def test_the_full_sweep_has_every_case_of_the_baseline(tmp_path):
    baseline = {(r.op, r.case) for r in records.read(ROOT / "bench" / "baseline.json")[1]}
    for op, case in baseline:
        if op == "prepared":  # it runs on the real suite alone
            (tmp_path / f"{case.partition(',')[0]}.npz").touch()
    assert baseline <= {(p.op, p.label) for p in sweeps.read(sweeps.find("full"), tmp_path)}
