"""Files past the limits of size are refused at once, in a process with 2 GB to spare."""

import bz2
import gzip
import io
import json
import re
import subprocess
import sys
import tarfile

import pytest

from torch_spmm import load

BANNER = b"%%MatrixMarket matrix coordinate pattern general\n"
CAPPED = """
import json, resource, sys, time
import torch_spmm, torch_spmm._load.detect

mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2 * 10**9,) * 2)
for path in sys.argv[1:]:
    start, message = time.process_time(), "it was read"
    try:
        torch_spmm.load(path)
    except ValueError as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - start]))
"""


def repeated(start, piece, mebibytes, compress=gzip.compress):
    """Streams that follow one another are one file, so only one mebibyte is ever compressed."""
    return compress(start) + compress(piece * ((1 << 20) // len(piece))) * mebibytes


def tar_of_zeros():
    member = tarfile.TarInfo("m/m.mtx")
    member.size = 1 << 30
    return repeated(member.tobuf(), b"\0", 1 << 10)


# The contents, and what the message says.
FILES = {
    "blank.gz": (lambda: repeated(b"", b"\n", 190), "100,000 lines in a row"),
    "comments.mtx.gz": (lambda: repeated(BANNER, b"%\n", 190), "100,000 lines in a row"),
    "blank after.gz": (lambda: repeated(b"5 7\n", b" \n", 190), "200 times its size"),
    "blank.smtx.gz": (lambda: repeated(b"1, 1, 0\n0 0\n", b"\n", 190), "100,000 lines in a row"),
    "one edge.gz": (lambda: repeated(b"", b"5 7\n", 3700), "200 times|GiB to load"),
    "one edge.bz2": (lambda: repeated(b"", b"5 7\n", 3700, bz2.compress), "200 times|GiB to load"),
    "one entry.gz": (
        lambda: repeated(BANNER + b"9 9 50000000\n", b"5 7\n", 191),
        "200 times|GiB to load",
    ),
    "one line.gz": (lambda: repeated(b"", b"7", 190), "too long|200 times"),
    "zeros.tar.gz": (tar_of_zeros, "200 times its size"),
    "names.txt": (lambda: b"".join(b"n%d m%d\n" % (i, i) for i in range(10**6)), "renumber=True"),
    "large ids.txt": (lambda: b"5 570000000\n7 9\n9 5\n", "renumber=True"),
    "huge ids.txt": (lambda: b"5 1200000000000000001\n7 9\n9 5\n", "renumber=True"),
    "many nodes.txt": (lambda: b"# Nodes: 570000000 Edges: 1\n5 7\n", "GiB to load"),
    "many rows.mtx": (lambda: BANNER + b"570000000 9 1\n5 7\n", "GiB to load"),
}


@pytest.mark.whole_process
def test_refusals_are_quick(tmp_path):
    for name, (contents, _) in FILES.items():
        (tmp_path / name).write_bytes(contents())
    with (tmp_path / "many edges.txt").open("wb") as file:
        file.write(b"5 7\n" * (1 << 22))
        file.truncate(1 << 32)  # the rest takes no room on disk, and is never reached
    expected = {name: message for name, (_, message) in FILES.items()}
    expected["many edges.txt"] = "GiB to load"
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in expected)]
    results = map(json.loads, io.StringIO(subprocess.check_output(command, text=True)))
    for (name, pattern), (message, seconds) in zip(expected.items(), results, strict=True):
        print(f"{name}: {seconds:.2f} s")
        assert re.search(pattern, message), message
        assert seconds < 2, name


def test_an_edge_is_counted_past_what_float32_counts(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"5 7\n" * (2**24 + 2))
    assert load(tmp_path / "a.txt").values().tolist() == [2**24 + 2]
