"""torch_spmm.load on every format, on files as people save them, and on damaged ones."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import re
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
    "utf-16": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-32": lambda t: t.encode("utf-32"),
    "latin-1 comment": lambda t: (t + "% caf\xe9\n").encode("latin-1"),
    "gzip": lambda t: gzip.compress(t.encode("utf-8-sig")),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode()),
}


@pytest.mark.parametrize("block", [8, 12, 1 << 20])
@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_however_it_is_saved(loaded, monkeypatch, save, block):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block)
    assert_equal(loaded("a.txt", save(MTX)).to_dense(), MATRIX)
    assert_equal(loaded("a.txt", save(EDGES)).to_dense(), MATRIX)
    assert_equal(loaded("a.SMTX", save(SMTX)).to_dense(), np.array(MATRIX) != 0)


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
    written = dense if layout == "array" else scipy.sparse.coo_matrix(dense)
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
        ("1e-999", 0),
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


@pytest.mark.parametrize(
    "contents",
    [
        "# FromNodeId\tToNodeId\n0\t1\t1.5\n2 0  0.25\n1\t2\t-2 // last\n",
        "source,target,weight\n0,1,1.5\n2, 0, 0.25,\n,,\n1,2,-2\n",
        'sep=;\n"from";"to";"cost"\n0;1;1,5\n2;0;0,25\n1;2;-2\n',
        '"0","1","1.5"\n"2","0","0.25"\n"1","2","-2"\n',
        "Weight|Target|Source\n1.5|1|0\n0.25|0|2\n-2|2|1\n",
        ",a,b,score\n0,0,1,1.5\n1,2,0,0.25\n2,1,2,-2\n",
        'Source,Target,Type,Label,Weight\n0,1,Directed,"a, b",1.5\n2,0,,,0.25\n1,2,x,y,-2\n',
        "My graph\n\nnode_1 node_2 w\n0.0 1.0e+00 1.5\n2 0 0.125\n1 2 -2\n2 0 0.125\n",
        "My graph\n" + EDGES,
        "# Nodes: 3 Edges: 3\n# edges: to from\n" + EDGES,
        "# weight,source,target\n1.5,0,1\n0.25,2,0\n-2,1,2\n",
        "#,source,target,weight\n1,0,1,1.5\n2,2,0,0.25\n3,1,2,-2\n",
        "Unnamed: 0,a,b,score\n0,0,1,1.5\n1,2,0,0.25\n2,1,2,-2\n",
        ",,from,to,weight\n,,0,1,1.5\n,,2,0,0.25\n,,1,2,-2\n",
        "weight\tsource\ttarget\tlabel\n1.5\t0\t1\t\n0.25\t2\t0\ta b\n-2\t1\t2\t\n",
        "tail head weight\n" + EDGES,
        "head tail weight\n" + EDGES,
        "id1 id2 score\n" + EDGES,
        "от до вес\n" + EDGES,
        "% asym signed\n% 3 3 3\n0 1 1.5 99\n2 0 0.25 99\n1 2 -2 99\n",
        "0 1 {'weight': 1.5}\n2 0 {'weight': np.float64(0.25)}\n1 2 {'weight': -2}\n",
    ],
)
def test_edge_lists(loaded, contents):
    assert_equal(loaded("a.csv", contents).to_dense(), MATRIX)


@pytest.mark.parametrize(
    "contents",
    [
        "0 2\n0 2\n1 0\n",
        "u,v\n0,2\n0,2\n1,0",
        "src,dst,timestamp\n0,2,9\n0,2,9\n1,0,9",
        "# src dst time\n0 2 9\n0 2 9\n1 0 9",
        "index,source,target\n0,0,2\n1,0,2\n2,1,0",
        "0 2 {}\n0 2 {}\n1 0 {}\n",
    ],
)
def test_edges_without_weights(loaded, contents):
    assert_equal(loaded("a.edges", contents).to_dense(), [[0, 0, 2], [1, 0, 0], [0, 0, 0]])


def test_a_header_shows_that_the_first_line_is_not_counts(loaded):
    assert_equal(loaded("a.txt", "source target\n1 1\n0 1\n").to_dense(), [[0, 1], [0, 1]])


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
    ("a.csv", "", "line 1: expected a matrix"),
    ("a.csv", "ann,bob\nbob,eve\n", "line .: expected edges between numbered nodes"),
    ("a.csv", "0,1\n1,2,3\n", "line 2: expected 2 fields"),
    ("a.csv", "0,1,3,25\n", "line 1: expected two nodes and perhaps a weight"),
    ("a.csv", '0,1,"1,500"\n', "line 1: expected a number"),
    ("a.csv", "0;1;2,5\n0;2;1.500\n", "line 2: line 1 has a decimal comma"),
    ("a.csv", "0,x\n0,1\n", "line 1: expected a column index"),
    ("a.csv", "x,y\nx,z\nx,w\n0,1\n", "line 1: "),
    ("a.csv", "0,1\n1.23457E+06,2\n", "line 2: expected a row index"),
    ("a.csv", 'source,target,note\n0,1,"a\n5,6,b"\n', "line 2: a quote is not closed"),
    ("a.csv", "0,1\n-1,2\n", "line 2: the row index '-1'"),
    ("a.csv", f"0,1\n{10**15},2\n", "line 2: .* GiB to load"),
    ("a.csv", "a,b,c,d\n0,1,2,3\n", "line 1: cannot tell which"),
    *(("a.csv", f"{bad}\n1,2,3\n", "line 1: expected a header or an edge")
      for bad in ("O,l,1.5", "'0','1','2'", "NA,NA,NA", "\0\0\0", "source,target,weight0,1,2")),
    *(("a.csv", f"{names}\n0,1,2\n", "line 1: cannot tell which")
      for names in ("id,a,b", "no,source,target", "to,frm,weight")),
    ("a.csv", ",,1.5\n1,2,3\n", "line 1: expected a row index"),
    ("a.csv", "#N/A,1\n1,2\n", "line 1: expected a row index, but got '#N/A'"),
    ("a.csv", "0,1\n#REF!,2\n", "line 2: expected a row index, but got '#REF!'"),
    ("a.txt", '"V1" "V2"\n"1" 0 1\n', "line 2: line 1 names 2 fields, but this has 3"),
    ("a.txt", "source target weight\n0 1\n", "line 2: line 1 names 3 fields, but this has 2"),
    ("a.txt", "3 2\n0 1\n1 2\n", "line 1: '3 2' may be an edge, or count"),
    ("a.txt", MTX.replace("Market", "Markt"), "line 3: '3 3 3' may be an edge, or count"),
    ("a.txt", "# Nodes: 3 Edges: 4\n" + EDGES, "line 4: .* 4 edges, but the file ends after 3"),
    ("a.txt", "0 1 {}\n1 2 {'cost': 2}\n", "line 2: expected a number"),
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
