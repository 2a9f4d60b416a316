"""torch_spmm.load on every format, on files as people save them, and on damaged ones."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import re
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import arrays, assert_equal

from torch_spmm import load
from torch_spmm._load import text

MATRIX = [[0, 1.5, 0], [0, 0, -2], [0.25, 0, 0]]
BANNER = "%%MatrixMarket matrix coordinate real general\n"
MTX = BANNER + "% a comment\n3 3 3\n1 2 1.5\n3 1 0.25\n2 3 -2\n"
EDGES = "0 1 1.5\n2 0 0.25\n1 2 -2\n"
PADDING = "%" * 300 + "\n"
SMTX = "3, 3, 3\n0 1 2 3 \n1 2 0 \n"


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write_and_load(name, contents, **options):
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        a = load(folder / name, **options)
        torch.sparse_csr_tensor(*arrays(a), a.shape, check_invariants=True)
        return a

    return write_and_load


def npz(**members):
    file = io.BytesIO()
    valid = {"format": b"csr", "shape": [3, 3], "indptr": [0, 1, 2, 3], "indices": [1, 2, 0]}
    np.savez(file, **(valid | {"data": [1.5, -2, 0.25]} | members))
    return file.getvalue()


SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda t: t.replace("\n", "\r\n").encode(),
    "cr": lambda t: t.replace("\n", "\r").encode(),
    "no last newline": lambda t: t.rstrip().encode(),
    "blank lines": lambda t: ("\n \n" + t.replace("\n", "\n\n\t\n")).encode(),
    "indented": lambda t: re.sub("(?m)^", "  ", t).encode(),
    "tabs": lambda t: t.replace(" ", "\t").encode(),
    "upper case": lambda t: t.upper().encode(),
    "utf-8 mark": lambda t: t.encode("utf-8-sig"),
    "latin-1 comment": lambda t: (t + "% caf\xe9\n").encode("latin-1"),
    ".gz": lambda t: gzip.compress(t.encode("utf-8-sig")),
    ".bz2": lambda t: bz2.compress(t.encode()),
    ".XZ": lambda t: lzma.compress(t.encode()),
}


@pytest.mark.parametrize("block", [8, 12, 1 << 20])
@pytest.mark.parametrize("way", SAVED_AS)
def test_however_it_is_saved(loaded, monkeypatch, way, block):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    save, ending = SAVED_AS[way], way if way.startswith(".") else ""
    assert_equal(loaded(f"a.txt{ending}", save(MTX)).to_dense(), MATRIX)
    assert_equal(loaded(f"a.txt{ending}", save(EDGES)).to_dense(), MATRIX)
    assert_equal(loaded(f"a.SMTX{ending}", save(SMTX)).to_dense(), np.array(MATRIX) != 0)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-16-le"])
@pytest.mark.parametrize("contents", [MTX, EDGES])
def test_another_encoding_is_asked_for(loaded, contents, encoding):
    saved = contents.replace("\n", "\r\n").encode(encoding)
    with pytest.raises(ValueError, match=f"pass encoding='{encoding}'"):
        loaded("a.txt", saved)
    assert_equal(loaded("a.txt", saved, encoding=encoding).to_dense(), MATRIX)


def tar(members, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents.encode()))
    return file.getvalue()


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, EDGES)
    return file.getvalue()


RIGHT_SIDE = "%%MatrixMarket matrix array real general\n3 1\n1\n2\n3\n"


@pytest.mark.parametrize(
    ("name", "mode", "members"),
    [
        ("m.tar.gz", "w:gz", {"m/m.mtx": MTX}),
        ("m (1).tgz", "w:gz", {"m/m_b.mtx": RIGHT_SIDE, "m/m.mtx": MTX, "m/m_x.mtx": RIGHT_SIDE}),
        ("m.tar", "w", {"./README": "text", "./._g.mtx": "\0", "./g.mtx": MTX}),
        ("m.tar.xz", "w:xz", {"edges.txt": EDGES}),
        ("k.tar.bz2", "w:bz2", {"k/meta.k": "name: k", "k/out.k": "% asym signed\n" + EDGES}),
    ],
)
def test_tar_archives(loaded, name, mode, members):
    assert_equal(loaded(name, tar(members, mode)).to_dense(), MATRIX)


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def harwell_boeing():
    file = io.StringIO()
    scipy.io.hb_write(file, scipy.sparse.csc_array(np.array(MATRIX)))
    return file.getvalue()


FOREIGN = [
    ("a.mat", written(scipy.io.savemat, {"a": MATRIX}), "a MATLAB .mat file"),
    ("a.mat", written(scipy.io.savemat, {"a": MATRIX}, format="4"), "a MATLAB .mat file"),
    ("a.txt", harwell_boeing(), "a Harwell-Boeing"),
    ("a.tar.gz", tar({"a/a.rb": harwell_boeing()}), "a Harwell-Boeing"),
    ("a.zip", zipped("a.csv"), "a zip archive; unpack"),
    ("a.xlsx", zipped("[Content_Types].xml", "xl/workbook.xml"), "an Excel .xlsx workbook"),
    ("a.pt", written(lambda file: torch.save(torch.eye(2), file)), "a PyTorch checkpoint"),
    ("a.npy", written(np.save, MATRIX), "a NumPy .npy array"),
    ("a.pkl", pickle.dumps(MATRIX), "a pickle"),
    ("a.net", "*Vertices 3\n*Edges\n1 2\n", "a Pajek network"),
    ("a.gr", "c roads\np sp 3 1\na 1 2 5\n", "a DIMACS graph"),
    ("a.txt", gzip.compress(MTX.encode()), "compressed with gzip; .* end that in .gz"),
    ("a.gz", tar({"m/m.mtx": MTX}), "a tar archive"),
]


@pytest.mark.parametrize(("name", "contents", "what"), FOREIGN, ids=[each[2] for each in FOREIGN])
def test_other_formats_are_named(loaded, name, contents, what):
    with pytest.raises(ValueError, match=f"{name}: it is {what}"):
        loaded(name, contents)


@pytest.mark.parametrize("option", [{"weight": False}, {"num_nodes": 0}, {"renumber": True}])
@pytest.mark.parametrize("name", ["a.mtx", "a.smtx", "a.npz"])
def test_only_edge_lists_take_their_options(loaded, name, option):
    contents = {"a.mtx": MTX, "a.smtx": SMTX, "a.npz": npz()}[name]
    with pytest.raises(ValueError, match=f"only an edge list takes {next(iter(option))}="):
        loaded(name, contents, **option)


def at_one_place(values):
    """A file of each format that has values, with all of them at (0, 0)."""
    count, zeros = len(values), [0] * len(values)
    return [
        ("a.mtx", f"{BANNER}1 1 {count}\n" + "".join(f"1 1 {each}\n" for each in values)),
        ("a.csv", "source,target,weight\n" + "".join(f"0,0,{each}\n" for each in values)),
        ("a.npz", npz(shape=[1, 1], indptr=[0, count], indices=zeros, data=values)),
        ("a.npz", npz(format=b"csc", shape=[1, 1], indptr=[0, count], indices=zeros, data=values)),
        ("a.npz", npz(format=b"coo", shape=[1, 1], row=zeros, col=zeros, data=values)),
    ]


@pytest.mark.parametrize(
    ("values", "dtype", "size"),
    [
        ([3e38, 3e38], torch.float32, "large"),
        (np.float32([3e38, 3e38]), torch.float32, "large"),
        ([-4e4, -4e4], torch.float16, "large"),
        ([1e308, 1e308], torch.float64, "large"),
        ([1e-60], torch.float32, "small"),
        ([-1e-9], torch.float16, "small"),
        ([1e-42], torch.bfloat16, "small"),
        ([1.00000001e-38, -1e-38], torch.float32, "small"),
    ],
)
def test_values_that_the_dtype_cannot_hold(loaded, values, dtype, size):
    for name, contents in at_one_place(values):
        with pytest.raises(ValueError, match=f"too {size} for"):
            loaded(name, contents, dtype=dtype)


@pytest.mark.parametrize(
    "values", [[3e38, 3e38, -3e38], [1e-60, 1.0], [2.0, -2.0], [np.inf, 1.0], [2.0**24, *[1.0] * 8]]
)
def test_it_is_the_sum_that_must_fit(loaded, values):
    for name, contents in at_one_place(values):
        assert loaded(name, contents).values().tolist() == [np.float32(sum(values))]


def test_true_twice_is_one(loaded):
    assert loaded(*at_one_place([True, True])[-1]).values().tolist() == [1]


@pytest.mark.whole_process
def test_without_scipys_matrix_classes(tmp_path):
    files = {"a.mtx": MTX, "b.mtx": RIGHT_SIDE, "c.mtx": BANNER + "1 1 0", "d.txt": EDGES}
    for name, contents in (files | {"e.smtx": SMTX}).items():
        (tmp_path / name).write_text(contents)
    program = """
import sys, scipy.io, scipy.io._fast_matrix_market as reader, scipy.sparse
del scipy.sparse.coo_matrix, scipy.sparse.csr_matrix
reader.coo_matrix = None
import torch_spmm
print([torch_spmm.load(path)._nnz() for path in sys.argv[1:]])
"""
    command = [sys.executable, "-c", program, *sorted(tmp_path.iterdir())]
    assert subprocess.check_output(command, text=True) == "[3, 3, 0, 3, 3]\n"


@pytest.mark.parametrize("block", [5, 6, 7, 1 << 20])
@pytest.mark.parametrize("ending", ["\n", "\r", "\r\n"])
def test_lines_are_counted_across_blocks(loaded, monkeypatch, ending, block):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    with pytest.raises(ValueError, match=r"a\.mtx, line 8: expected a number, but got '-2x'"):
        loaded("a.mtx", MTX.replace("2 3 -2", "\n\n2 3 -2x").replace("\n", ending))


@pytest.mark.parametrize("layout", ["coordinate", "array"])
@pytest.mark.parametrize("field", ["real", "integer", "pattern"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_every_form_that_scipy_writes(loaded, layout, field, symmetry):
    random = np.random.default_rng(0)
    dense = random.normal(0, 9, (7, 5 if symmetry == "general" else 7))
    dense = (dense * (random.random(dense.shape) < 0.3)).astype(float if field == "real" else int)
    if symmetry != "general":
        dense = dense + dense.T if symmetry == "symmetric" else dense - dense.T
    file = io.BytesIO()
    written = dense if layout == "array" else scipy.sparse.coo_array(dense)
    kind = "integer" if (layout, field) == ("array", "pattern") else field
    scipy.io.mmwrite(file, written, field=kind, symmetry=symmetry)
    expected = scipy.sparse.csr_array(scipy.io.mmread(io.BytesIO(file.getvalue())))
    a = loaded("a.mtx", file.getvalue(), dtype=torch.float64)
    assert a._nnz() == expected.nnz > 0
    assert_equal(a.to_dense(), expected.toarray())


@pytest.mark.parametrize(
    "banner",
    [
        "%MatrixMarket matrix coordinate real general",
        "%% matrixmarket  MATRIX Coordinate double",
        "MatrixMarket matrix coordinate real general % by hand",
        "% a comment first\n%%MatrixMarket coordinate real general",
    ],
)
def test_sloppy_banners(loaded, banner):
    assert_equal(loaded("a.mtx", MTX.replace(BANNER, banner + "\n")).to_dense(), MATRIX)


@pytest.mark.parametrize(
    ("spelled", "value"),
    [
        ("2.5D-01", 0.25),
        ("+.5e+1", 5),
        ("12.", 12),
        ("-Infinity", -np.inf),
        ("NaN", np.nan),
        ("0e-999", 0),
        ("0" * 400 + "7", 7),
        ("0.1e309", 1e308),
        ("3 % a remark", 3),
    ],
)
def test_spellings_of_a_number(loaded, spelled, value):
    for contents in (f"{BANNER}1 1 1\n1 1 {spelled}\n", f"0 0 {spelled}\n"):
        assert loaded("a.txt", contents, dtype=torch.float64).values().item() == pytest.approx(
            value, rel=1e-15, nan_ok=True
        )


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int8, bool])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz(tmp_path, device, dtype, layout, kind):
    dense = (np.arange(24).reshape(4, 6) % 5 * 20).astype(kind)
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(dense).asformat(layout))
    a = load(str(tmp_path / "a.npz"), dtype=dtype, device=device)
    assert (a.dtype, a.device.type, a.col_indices().dtype) == (dtype, device, torch.int32)
    assert_equal(a.to_dense(), dense)


def test_repeats_add_up_and_zeros_stay(loaded):
    repeated = npz(indptr=[0, 3, 3, 3], indices=[1, 0, 1], data=np.array([100, 0, 100], np.int8))
    for a in (
        loaded("a.npz", repeated),
        loaded("a.mtx", BANNER + "3 3 3\n1 2 100\n1 1 0\n1 2 100"),
    ):
        assert (a.col_indices().tolist(), a.values().tolist()) == ([0, 1], [0, 200])


def test_empty_and_very_wide(loaded):
    assert loaded("a.mtx", BANNER + "0 4 0\n").shape == (0, 4)
    assert loaded("a.smtx", "2, 5, 0\n0 0 0\n").shape == (2, 5)
    wide = loaded("a.mtx", f"{BANNER}1 {1 << 40} 1\n1 {1 << 40} 2\n")
    assert wide.col_indices().tolist() == [(1 << 40) - 1]


def lying_npz():
    header, file = io.BytesIO(), io.BytesIO()
    promise = {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)}
    np.lib.format.write_array_header_1_0(header, promise)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data.npy", header.getvalue())
    return file.getvalue()


SYMMETRIC = BANNER.replace("general", "symmetric")
DAMAGED = [
    ("a.mtx", MTX.replace("2 3 -2\n", ""), "line 5: 3 entries are declared, .* after 2"),
    ("a.mtx", MTX + "\n1 1 1\n", "line 8: more entries than"),
    ("a.mtx", MTX.replace("1.5", "3,25"), "line 4: expected a number, but got '3,25'"),
    *(("a.mtx", MTX.replace("1.5", bad), "line 4: expected a number")
      for bad in ("1e", "1.2.3", "0x10", "1_0", "+-1", "1-5", ".", "1\0")),
    ("a.mtx", MTX.replace("real", "integer").replace("1.5", "2.7"), "line 4: expected an integer"),
    ("a.mtx", MTX.replace("1.5", "1e39"), "line 4: the value '1e39' is too large"),
    ("a.mtx", MTX.replace("1.5", "1.5 2"), "line 4: expected 3 fields, but '2' follows"),
    ("a.mtx", MTX.replace(" 1.5", ""), "line 4: expected 3 fields, but found 2"),
    ("a.mtx", MTX.replace("3 1 ", "4 1 "), "line 5: the row index '4' is not between 1 and 3"),
    ("a.mtx", MTX.replace("3 1 ", "3 0 "), "line 5: the column index '0'"),
    ("a.mtx", MTX.replace("3 1 ", f"{2**64 + 1} 1 "), "line 5: the row index"),
    ("a.mtx", MTX.replace("3 1 ", "2.5 1 "), "line 5: expected a row index"),
    ("a.mtx", MTX.replace("real", "complex"), "line 1: its values are complex"),
    ("a.mtx", MTX.replace("general", "generl"), "line 1: the banner has a word"),
    ("a.mtx", MTX.replace("real ", ""), "line 1: expected the banner to say"),
    ("a.mtx", MTX.removeprefix(BANNER), "line 2: expected a %%MatrixMarket banner"),
    ("a.mtx", MTX.replace("3 3 3", "3 3"), "line 3: expected the numbers of rows"),
    ("a.mtx", MTX.replace("3 3 3", f"3 3 {10**12}"), "line 3: .* more than a file of this size"),
    ("a.mtx", MTX.replace("3 3 3", f"{10**13} 3 3"), "line 3: .* GiB to load"),
    ("a.mtx", SYMMETRIC + "2 3 0\n", "line 2: a symmetric matrix must be square"),
    ("a.mtx", SYMMETRIC + "3 3 3\n2 1 5\n1 3 1\n\n1 2 5\n", r"line 6: .* lists one of \(i, j\)"),
    ("a.mtx", BANNER.replace("general", "skew-symmetric") + "2 2 1\n2 2 5", "line 3: .* diagonal"),
    ("a.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "line 4: 3 entries are"),
    ("a.mtx.gz", gzip.compress(MTX.encode())[:-9], "line 1: it cannot be read"),
    ("a.mtx", MTX.replace("1.5", "1e-999"), "line 4: the value '1e-999' is too small"),
    ("a.mtx", MTX.replace("1.5", "1,500"), "line 4: expected a number"),
    ("a.mtx.gz", MTX, "line 1: it cannot be read .* Not a gzipped file"),
    ("a.tar.gz", tar({"m/m.mtx": MTX})[:-8] + bytes(8), "the archive is damaged: CRC"),
    ("a.tar.gz", tar({"m/m.mtx": MTX, "n/n.mtx": MTX}), "expected one matrix in the archive"),
    ("a.tar.gz", tar({"m/m.mtx": SYMMETRIC + "2 2 2\n2 1 5\n1 2 5\n"}), "line 4: .* lists one of"),
    ("a.csv", "", "line 1: expected a matrix"),
    ("a.csv", "source,target\n", "line 1: expected some edges, but the file ends after 0"),
    ("a.csv", "4,1\n5,2\n1,2,3\n", "line 3: expected 2 fields"),
    ("a.csv", "4,1\n1.23457E+06,2\n", "line 2: expected a row index with all its digits"),
    ("a.csv", 'source,target,note\n0,1,"a\n5,6,b"\n', "line 2: a quote is not closed"),
    ("a.csv", "4,1\n-1,2\n", "line 2: the row index '-1'"),
    ("a.csv", "4,1\n#REF!,2\n", "line 2: expected a row index, but got '#REF!'"),
    ("a.csv", "source,target,weight\n0,1,\n", "line 2: expected 3 fields, but found 2"),
    ("a.txt", "id source target weight note\n0 1 2 3 y\n5 7 3 4\n", "line 3: expected 5 fields"),
    *(("a.csv", f"{bad}\n1,2,3\n", "line 1: .* may be a header or an edge")
      for bad in ("O,l,1.5", "'0','1','2'", "NA,NA,NA", "source,target,weight0,1,2", ",,1.5")),
    ("a.txt", "source target weight\n0 1\n", "line 1: 3 names or words stand above lines of 2"),
    ("a.txt", MTX.replace("Market", "Markt"), "line 3: '3 3 3' may be an edge, or count"),
    ("a.txt", "# Nodes: 3 Edges: 4\n" + EDGES, "line 4: expected 4 edges, .* ends after 3"),
    ("a.mtx", MTX.replace("general", "général"), "line 1: .* not supported: 'général'"),
    ("a.smtx", SMTX.replace("1 2 0", "1 2"), "line 3: expected 3 columns, but found 2"),
    ("a.smtx", SMTX.replace("1 2 0", "1 3 0"), "line 3: expected columns below 3"),
    ("a.smtx", SMTX.replace("1 2 0", "1 2.0 0"), "line 3: expected columns, but got '2.0'"),
    ("a.smtx", SMTX.replace("0 1 2 3", "0 2 1 3"), "line 2: expected row pointers that rise"),
    ("a.smtx", SMTX + "7\n", "line 4: expected 0 numbers after"),
    ("a.smtx", f"3, 3, {10**12}\n", "line 1: .* more than a file of this size"),
    ("a.npz", npz()[:200], "not as scipy|archive is damaged"),
    ("a.npz", npz(indices=[1, 3, 0]), "row 1 has column 3"),
    ("a.npz", npz(indptr=[0, 1 << 30, 2, 3]), "must not decrease"),
    ("a.npz", npz(indptr=[0, 1, 2, 2]), "3 indices, but its last pointer is 2"),
    ("a.npz", npz(indices=[1.5, 2, 0]), "'indices' cannot be of float64"),
    ("a.npz", npz(data=[1j, 2, 3]), "complex"),
    ("a.npz", npz(data=[1, 1e300, 3]), "in row 1 is too large"),
    ("a.npz", npz(format=b"csc", shape=[10**13, 3]), "GiB to load"),
    ("a.npz", lying_npz(), "promises 8796093022208 bytes"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "contents", "message"), DAMAGED, ids=[each[2] for each in DAMAGED]
)
def test_damaged_files(loaded, name, contents, message):
    with pytest.raises(ValueError, match=f"{name}(, |: ).*({message})"):
        loaded(name, contents)
    if isinstance(contents, str) and not re.search("entries are|after|expected a matrix", message):
        with pytest.raises(ValueError, match=f"{name}(, |: ).*({message})"):
            loaded(name, f"{contents}\n{PADDING}")


def test_nothing_is_unpickled(loaded, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for contents in (npz(data=np.array([Trap()] * 3)), pickle.dumps(Trap())):
        with pytest.raises(ValueError, match=r"never unpickles|expected a zip"):
            loaded("a.npz", contents)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("separator", "ending"), [(" ", "\n"), ("\t", "\r\n"), (",", "\r\n"), (";", "\r")]
)
def test_many_lines_of_every_length(loaded, separator, ending):
    """Only lines that are far from the end of a block are scanned as plain ones."""
    columns = [10**power + step for power in range(1, 18) for step in (-1, 0, 123)]
    values = [f"{i - 20.25:.{i % 31}{'fe'[i % 2]}}" for i in range(len(columns))]
    body = "".join(f"1 {j} {value}{ending}" for j, value in zip(columns, values, strict=True))
    a = loaded(
        "a.mtx", f"{BANNER}1 {max(columns)} {len(columns)}\n{body}{PADDING}", dtype=torch.float64
    )
    expected = sorted((j - 1, float(value)) for j, value in zip(columns, values, strict=True))
    assert list(zip(a.col_indices().tolist(), a.values().tolist(), strict=True)) == expected
    edges = "".join(separator.join(map(str, (i, 3 * i, i - 7))) + ending for i in range(400))
    a = loaded("a.csv", edges)
    assert (a.col_indices().tolist(), a.values().tolist()) == (
        [*range(0, 1200, 3)],
        [*range(-7, 393)],
    )


@given(st.text("0123456789+-.,eEdDxinf_ ", min_size=1, max_size=9).map(str.strip))
def test_a_number_is_read_whole_or_refused(loaded, spelled):
    try:
        expected = float(spelled.lower().replace("d", "e").replace("_", "?"))
        refused = np.isinf(expected) and "inf" not in spelled
    except ValueError:
        refused = True
    contents = f"{BANNER}1 1 1\n1 1 {spelled}\n{PADDING}"
    if refused:
        with pytest.raises(ValueError, match="line 3"):
            loaded("a.mtx", contents, dtype=torch.float64)
    else:
        assert loaded("a.mtx", contents, dtype=torch.float64).values().item() == expected


SAMPLES = [
    ("a.mtx", MTX.encode()),
    ("a.txt", (EDGES * 12).encode()),
    ("a.mtx", f"{SYMMETRIC}3 3 2\n2 1 5\n3 3 1\n".encode()),
    ("a.mtx", b"%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n"),
    ("a.mtx.gz", gzip.compress(MTX.encode(), mtime=0)),
    ("a.csv", b'source;target;note;weight\n0;1;"x";1,5\n2;0;;3\n'),
    ("a.txt", EDGES.encode()),
    ("a.txt", b"# from to weight\n0 1 {}\n1 2 {'weight': 2}\n"),
    ("a.smtx", SMTX.encode()),
    ("a.npz", npz()),
]
SCRAPS = st.sampled_from([bytes([each]) for each in b'\n\r\t ,;"%#-.e09\0']) | st.binary(max_size=2)


@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 3), SCRAPS), min_size=1, max_size=3),
)
def test_fuzzed_files_load_or_are_refused_by_name(loaded, sample, edits):
    name, contents = sample
    for place, length, scrap in edits:
        place %= len(contents) + 1
        contents = contents[:place] + scrap + contents[place + length :]
    message = f"{name}:"
    try:
        loaded(name, contents)  # which checks the invariants
    except ValueError as error:
        message = str(error)
    assert re.search(rf"{name}(, line \d+)?:", message)
