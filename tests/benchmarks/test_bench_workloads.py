"""Every op of the benchmark, at a tiny size."""

import re

import pytest
import scipy.sparse
from bench_support import bench, write_suite

from bench import records
from bench.registry import OPS
from bench.workloads import io, layer, network


@pytest.fixture
def run(tmp_path, device):
    """Gives our records and the others'. Any failure of ours ends the command with an error."""
    folder = write_suite(tmp_path)

    def run(words):
        where = ["--matrices", str(folder), "--out", str(folder), "--device", device, "--no-plots"]
        bench("run", *words.split(), *where)
        results = records.read(folder / "results.json")[1]
        assert not [each for each in results if each.error]
        return [[each for each in results if (each.role == "ours") == us] for us in (True, False)]

    return run


@pytest.mark.parametrize(
    "op", sorted(set(OPS) - {"load", "network", "convnet", "sparse_network", "fly"})
)
def test_every_op_that_needs_only_a_size(run, op):
    (ours,), _ = run(f"--op {op} --size 64")
    assert ours.op == op
    assert 0 < ours.low <= ours.median <= ours.high
    assert ours.floor_share > 0


def test_csr(run, device, capsys):
    ours, peers = run("csr --matrix real --width 32 --dtype float32 --peers torch cusparse dense")
    assert {(each.case, each.extra["entries"]) for each in ours} == {
        (f"{name}, N = 32, float32{layout}", 480)
        for name in ("first", "second")
        for layout in ("", ", column_major")
    }
    assert {each.algorithm for each in peers} == {"torch", "dense"} | (
        {"cusparse"} if device == "cuda" else set()
    )
    for each in ours:
        assert each.gflops == pytest.approx(2 * 480 * 32 / each.median / 1e3, abs=1e-3)
    printed = capsys.readouterr().out
    assert f"{peers[0].median / ours[0].median:.2f}x torch" in printed
    assert re.search(r"csr_mm float32 wide +2 cases: [\d.]+x torch", printed)
    assert re.search(r"csr_mm float32 all +4 cases: [\d.]+x torch", printed)


def test_prepared(run, device):
    (ours,), peers = run("--op prepared --matrix rmat8 --width 8 --extras --eager --peers")
    assert peers == []
    assert ours.extra["prepare_microseconds"] > 0
    if device == "cuda":
        assert ours.extra["held_bytes"] >= 4 * ours.extra["entries"]
    (ours,), _ = run("--op prepare --size 64 --sparsity 0.9 --dtype float16 --assume-finite")
    assert ours.case == "64 at 90% zero, float16, assume_finite"


def test_spgemm(run, device, capsys):
    ours, _ = run("--op spgemm --matrix rmat8 stencil5 real/first --rounds 1 --extras")
    assert [each.case for each in ours] == ["rmat8, float32", "stencil5, float32"]
    assert re.search(r"spgemm float32 all +2 cases: [\d.]+x \w+ \(least", capsys.readouterr().out)
    figures = ours[1].extra
    assert (figures["products"], figures["entries"]) == (35**3, 19**3)
    assert min(figures["values_microseconds"], figures["masked_microseconds"]) > 0
    if device == "cuda":
        assert figures["peak_over_result"] >= 1


def test_tiles(run, device):
    shape = "--width 64 --size 128 --columns 96 --sparsity 0.5 --layout nt"
    ours, (forced, peer, _) = run(f"--op tile_mm gemm {shape} --tile 16 --kernels basic")
    assert [each.op for each in ours] == ["tile_mm", "gemm"]
    assert ours[1].gflops == pytest.approx(2 * 64 * 128 * 96 / ours[1].median / 1e3, abs=1e-3)
    assert (forced.algorithm, peer.algorithm) == ("basic", "dense")
    if device == "cuda":
        times = {name: time for name, time in peer.extra.items() if not isinstance(time, str)}
        assert {"torch.mm", "SGEMM", "cuBLASLt 0"} <= set(times)
        assert peer.median == min(times.values())


def test_the_bsr_peer(run, device):
    dtype = "bfloat16" if device == "cuda" else "float32"
    _, peers = run(f"--op tile_mm --size 128 --sparsity 0.5 --dtype {dtype} --peers bsr")
    assert [each.algorithm for each in peers] == ["bsr"]


def test_sparse_linear(run, device):
    keys = "--size 64 --sparsity 0.5 --width 2 --dtype float32 float16 --bias --extras"
    ours, peers = run(f"--op linear {keys} --pattern uniform random blocks 2:4")
    assert len(ours) == len(peers) == 8
    for peer in peers:
        assert set(peer.extra) == {"F.linear", "mm, add"}
        assert peer.median == min(peer.extra.values())
    assert all(
        each.extra["held_bytes"] > 0 if device == "cuda" else not each.extra for each in ours
    )


@pytest.mark.parametrize("op", layer.CALIBRATED)
def test_calibrated_layers(run, device, op):
    (ours,), (peer,) = run(f"--op {op} --size 64 --width 40 --sparsity 0.75 --bias --extras")
    assert ours.variant in layer.CALIBRATED[op].paths
    assert len(peer.extra) == 2
    if device == "cuda":
        assert ours.extra["held_over_dense"] >= 1


def test_neurons(run):
    ours, peers = run("neurons --size 64 --steps 20 --width 4")
    assert [each.algorithm for each in peers] == ["copy", "copy", "loop"]
    (sparse,), _ = run("--op recurrent_lif --matrix uniform80x9 real/first --steps 20 --width 4")
    assert all(0 < each.extra["rate"] < 0.1 for each in (*ours, sparse))


def test_networks(run, tmp_path, device):
    events = scipy.sparse.random(40, 80, 0.2, "csr", random_state=0).ceil()
    scipy.sparse.save_npz(tmp_path / "nmnist-spikes.npz", events)
    ours, peers = run("networks --steps 10 --width 4")
    assert [each.case.rpartition(" ")[2] for each in ours] == list(network.LIBRARIES)
    timers = ["eager", "graph"] if device == "cuda" else ["eager"]
    assert [each.algorithm for each in peers] == 3 * timers
    (generated,), _ = run("--op network --size 80 --sparsity 0.8 --steps 10 --library snntorch")
    assert all(each.extra["differing"] <= 0.05 for each in (*ours, generated))


def test_simulations(run, device):
    (network,), (peer,) = run("--op sparse_network --matrix uniform900x100 --steps 60")
    assert peer.algorithm == ("loop" if device == "cuda" else "scipy")
    assert 0.02 < network.extra["rate"] < 0.03
    flies, _ = run("simulations --op fly --size 2000 --steps 400")
    assert [0.5 < each.extra["spikes_in_a_step"] < 5 for each in flies] == [True, True]


def test_convolutional_networks(run):
    (ours,), (peer,) = run("--op convnet --model spikformer_block --size 12 --width 2")
    assert peer.algorithm == "spikingjelly"
    assert ours.extra["least_rate"] > 0.01


@pytest.mark.parametrize("name", io.FILES)
def test_the_files_to_load(tmp_path, name):
    io._write(tmp_path / name, 500)
    assert io._with_scipy(tmp_path / name).nnz > 100
    assert io._measure(tmp_path / name, True)[0] > 0


@pytest.mark.whole_process
@pytest.mark.parametrize("device", ["cpu"])
def test_loading_in_fresh_processes(run):
    (ours,), (peer,) = run("loading --file csr.npz --entries 500 --rounds 1")
    assert min(ours.median, peer.median, ours.extra["peak_over_result"]) > 0
