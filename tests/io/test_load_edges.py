"""Edge lists as programs write them: each is read rightly, or asks for what settles it.

A slash in a file's contents stands for a line break.
"""

import re

import pytest
import torch

from torch_spmm import load

TWO = {(5, 7): 1, (7, 9): 1}
WEIGHTED = {(5, 7): 0.5, (7, 9): -2}


@pytest.fixture
def loaded(tmp_path):
    def write_and_load(contents, **options):
        lines = re.sub("(?<!/)/(?!/)", "\n", contents) + "\n"
        (tmp_path / "a.txt").write_bytes(lines.encode(errors="surrogateescape"))
        return load(tmp_path / "a.txt", dtype=torch.float64, **options)

    return write_and_load


def entries(a):
    """By their nodes' ids, if they were renumbered."""
    a, ids = a if isinstance(a, tuple) else (a, range(len(a)))
    torch.sparse_csr_tensor(
        a.crow_indices(), a.col_indices(), a.values(), a.shape, check_invariants=True
    )
    listed = a.to_sparse_coo()
    places = zip(*listed.indices().tolist(), listed.values().tolist(), strict=True)
    return {(ids[i], ids[j]): value for i, j, value in places}


def mirrored(edges):
    return edges | {(j, i): value for (i, j), value in edges.items()}


CLEAR = [
    ("0 1/1 2", {(0, 1): 1, (1, 2): 1}),
    ("0\t1/1\t2/2\t3", {(0, 1): 1, (1, 2): 1, (2, 3): 1}),
    ("0 1 0.5", {(0, 1): 0.5}),
    ("0,1,0.5/1,2,1.0/2,0,4", {(0, 1): 0.5, (1, 2): 1, (2, 0): 4}),
    ("0 2/0 2/1 0", {(0, 2): 2, (1, 0): 1}),
    ("source target/1 1/0 1", {(1, 1): 1, (0, 1): 1}),
    ("1e+05 7/1.2e+06 1E5", {(100_000, 7): 1, (1_200_000, 100_000): 1}),
    ("5 7 1.125/7 9 800", {(5, 7): 1.125, (7, 9): 800}),
    ("5;7;1.200/7;9;0.5", {(5, 7): 1.2, (7, 9): 0.5}),
    ("5;7;1,200/7;9;0,5", {(5, 7): 1.2, (7, 9): 0.5}),
    ("0 1 {}/1 2 {'kind': 'road'}/2 0 {}", {(0, 1): 1, (1, 2): 1, (2, 0): 1}),
    *((contents, TWO) for contents in [
        "u,v/5,7/7,9",
        "user,item/5,7/7,9",
        "to,from/7,5/9,7",
        "index,source,target/0,5,7/1,7,9",
        "source,target,relation/5,7,knows/7,9,",
        '5,7,"a, b"/7,9,"c; d"',
        "source,target,label/5,7,a;b/7,9,c;d",
        # R
        "V1 V2/1 5 7/2 7 9",
        '"V1" "V2"/"3" 5 7/"8" 7 9',
        '"a","b"/"1",5,7/"2",7,9',
        '"","V1","V2"/"1",5,7/"2",7,9',
        # pandas
        ",0,1/0,5,7/1,7,9",
        " 0 1/0 5 7/1 7 9",
        "\t0\t1/0\t5\t7/1\t7\t9",
        " a b/4 5 7/2 7 9",
        ",Unnamed: 0,a,b/0,0,5,7/1,1,7,9",
        # SNAP and KONECT
        "# Directed graph (each unordered pair is saved once)/# FromNodeId\tToNodeId/5\t7/7\t9",
        "% asym unweighted/5 7/7 9",
    ]),
    *((contents, WEIGHTED) for contents in [
        "5\t7\t0.5/7 9  -2 // last",
        "source\ttarget\tweight/5\t\t7\t0.5/7\t9\t-2",
        "5\t7\t0,5/7\t9\t-2",
        "5 7 0,5/7 9 -2",
        "5,0;7,0;0,5/7,0;9,0;-2,0",
        "5,\t7,\t0.5/7,\t9,\t-2",
        '"5","7","0.5"/"7","9","-2"',
        "5.000000000000000000e+00 7.000000000000000000e+00 5.000000000000000000e-01/7 9 -2",
        "source,target,weight/5,7,0.5/7, 9, -2,/,,",
        'sep=;/"from";"to";"value"/5;7;0,5/7;9;-2',
        "Weight|Target|Source/0.5|7|5/-2|9|7",
        "i,j,v/5,7,0.5/7,9,-2",
        "tail head weight/5 7 0.5/7 9 -2",
        "от до weight/5 7 0.5/7 9 -2",
        "source,target,created_at,weight/5,7,1082040961,0.5/7,9,1082040962,-2",
        'source label target weight/5 "a, b;c" 7 0.5/7 "\t|" 9 -2',
        "source\tlabel\ttarget\tweight/5\t\t7\t0.5/7\ta b\t9\t-2",
        ",0,1,2/0,5.0,7.0,0.5/1,7.0,9.0,-2.0",
        ",,from,to,weight/,,5,7,0.5/,,7,9,-2",
        "My graph/5,7,0.5/7,9,-2",
        "My graph, 2024/node_1 node_2 w/5 7 0.5/7 9 -2",
        "# data for tests/5 7 0.5/7 9 -2",
        "# weight,source,target/0.5,5,7/-2,7,9",
        "# columns: dst src weight/# by hand/7 5 0.5/9 7 -2",
        "#,source,target,weight/1,5,7,0.5/2,7,9,-2",
        "% asym signed/% 2 9 9/5 7 0.5 99/7 9 -2 99",
        "5 7 {'weight': 0.5, 'kind': 'road'}/7 9 {'lanes': 3, 'weight': np.float64(-2.0)}",
        "5,7,{'note': \"'weight': 3, # x\", 'weight': 0.5}/7,9,{'at': (1, 2), 'weight': -2}",
    ]),
    ("% sym unweighted/5 7/7 9", mirrored(TWO)),
    ("# Undirected graph: a.txt/5\t7/7\t5/7\t9/3\t3", mirrored(TWO | {(3, 3): 1})),
    ("% sym positive/5 7/5 7", mirrored({(5, 7): 2})),
    ("Source,Target,Type,Id,Label/5,7,Undirected,0,/9,7,Undirected,1,", mirrored(TWO)),
    ("Source,Target,Type/5,7,Directed/7,9,Undirected", TWO | {(9, 7): 1}),
    (
        'Source,Target,Type,Label,Weight/5,7,Undirected,"a, b",0.5/7,9,Directed,,-2',
        WEIGHTED | {(7, 5): 0.5},
    ),
]  # fmt: skip


@pytest.mark.parametrize(("contents", "expected"), CLEAR, ids=[each[0] for each in CLEAR])
def test_the_rules_decide(loaded, contents, expected):
    assert entries(loaded(contents)) == expected


NODES, LAST_TWO = {"source": 0, "target": 1}, {"source": 1, "target": 2}
NAMES = {("ann", "bob"): 1, ("bob", "eve"): 1}
# The file, the arguments that settle it, and the result.
AMBIGUOUS = [
    *((f"source,target,{name}/5,7,0.5/7,9,-2", {"weight": name}, WEIGHTED)
      for name in ("correlation", "sentiment", "travel_time", "times_cited")),
    *((f"source,target,{name}/5,7,1082040961/7,9,3", {"weight": False}, TWO)
      for name in ("created_at", "category", "UNIXTS", "type", "timestamp")),
    *((f"{comment}/5 7 1082040961/7 9 3", {"weight": False}, TWO)
      for comment in ("# SRC DST UNIXTS", "% u v when/% made by hand")),
    *((f"source,target,x/5,7,/7,9,{cell}", {"weight": False}, TWO)
      for cell in ("3", "-", "€5", "True", "NaN")),
    ("source,target,x/" + "5,7,/" * 2000 + "7,9,3", {"weight": False}, {(5, 7): 2000, (7, 9): 1}),
    ("source,target,value,val/5,7,0.5,1/7,9,-2,1", {"weight": 2}, WEIGHTED),
    ("a,b,score/5,7,0.5/7,9,-2", {"weight": "score"}, WEIGHTED),
    ("edge,a,b/0,5,7/1,7,9", {"source": "a", "target": "b"}, TWO),
    ("count,node1,node2/12,5,7", {"weight": "count"}, {(5, 7): 12}),
    ("subject,predicate,object/5,0,7/7,1,9", {"source": 0, "target": 2, "weight": False}, TWO),
    ("index,neighbour,hops/5,7,1/7,9,2", NODES | {"weight": False}, TWO),
    ("# a b time/5 7 10/7 9 11", NODES | {"weight": False}, TWO),
    ("to,frm/7,5/9,7", {"source": "frm", "target": "to"}, TWO),
    ("0,5,7/1,7,9/2,9,5", LAST_TWO, TWO | {(9, 5): 1}),
    ("0,5,7/1,7,9/2,9,5/3,1,1", NODES, {(0, 5): 7, (1, 7): 9, (2, 9): 5, (3, 1): 1}),
    ("1 5 7/2 7 9", LAST_TWO, TWO),
    ("a b/4 5 7/2 7 9", LAST_TWO | {"weight": False}, TWO),
    ("a b/0 1 7/1 2 9", NODES, {(0, 1): 7, (1, 2): 9}),
    ("5 7 0.5 99/7 9 -2 99", NODES | {"weight": 2}, WEIGHTED),
    ("0,1,0/1,0,1/0,1,0", NODES, {(0, 1): 0, (1, 0): 1}),
    ("1,0,0.5/0,2,0/0,0,3", NODES, {(1, 0): 0.5, (0, 2): 0, (0, 0): 3}),
    ("4 2 3/4 5 6/7 8 9", NODES, {(4, 2): 3, (4, 5): 6, (7, 8): 9}),
    ("0,1/5,7/7,9", {"header": True}, TWO),
    ("0,1/1,2/2,3", {"header": False}, {(0, 1): 1, (1, 2): 1, (2, 3): 1}),
    ("0,1,2/5.0,7.0,0.5/7.0,9.0,-2.0", {"header": True}, WEIGHTED),
    ("0\t1\t2/5.0\t7.0\t0.5/7.0\t9.0\t-2.0", {"header": True}, WEIGHTED),
    ("0 1 2/5 7 0.5/7 9 -2", {"header": True}, WEIGHTED),
    ("4 2/0 1/1 0/2 3/3 2", {"header": True}, mirrored({(0, 1): 1, (2, 3): 1})),
    *((f"{counts}/5 7/7 9", {"header": True}, TWO) for counts in ("10 2", "2 10", "10", "10 10 2")),
    ("10 2/5 7 0.5/7 9 -2", {"header": True}, WEIGHTED),
    ("10 2/5 7/7 9", {"header": False}, TWO | {(10, 2): 1}),
    *((f"5{m}7{m}1.200/9{m}5{m}800", {"decimal": decimal}, {(5, 7): value, (9, 5): 800})
      for m in ";\t" for decimal, value in ((",", 1200), (".", 1.2))),
    ("5;7;1,200/9;5;800", {"decimal": "."}, {(5, 7): 1200, (9, 5): 800}),
    ("5;7;2,5/9;5;1.500", {"decimal": ","}, {(5, 7): 2.5, (9, 5): 1500}),
    ("1.000;7;-1.234.567,5", {"decimal": ","}, {(1000, 7): -1234567.5}),
    ("5\t7\t1.200/" * 99 + "9\t5\t800", {"decimal": ","}, {(5, 7): 118800, (9, 5): 800}),
    ("5 7 {'cost': 0.5}/7 9 {'cost': -2}", {"weight": "cost"}, WEIGHTED),
    ("5 7 {'time': 8}/7 9 {}", {"weight": False}, TWO),
    ("5 7 {'old': {'weight': 8}}/7 9 {}", {"weight": False}, TWO),
    ("% sym signed/5 7 1/7 5 2", {"undirected": False}, {(5, 7): 1, (7, 5): 2}),
    ("Source,Target,Type/5,7,Undirected/7,9,Mutual", {"undirected": True}, mirrored(TWO)),
    ("source,target/ann,bob/bob,eve", {"renumber": True}, NAMES),
    ("ann bob/bob eve", {"renumber": True}, NAMES),
    ("x,y/ann,bob/bob,eve", {"renumber": True, "header": True}, NAMES),
    ("u,v,2/a,b,3", {"renumber": True, "header": False}, {("u", "v"): 2, ("a", "b"): 3}),
    ("5 570000000/7 9", {"renumber": True}, {(5, 570_000_000): 1, (7, 9): 1}),
    ("5 20000000", {"num_nodes": 20_000_001}, {(5, 20_000_000): 1}),
    ("5 7/-1 9", {"renumber": True}, {(5, 7): 1, (-1, 9): 1}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("contents", "arguments", "expected"), AMBIGUOUS, ids=[each[0][:50] for each in AMBIGUOUS]
)
def test_the_message_names_what_settles_it(loaded, contents, arguments, expected):
    with pytest.raises(ValueError, match=r"a\.txt") as refusal:
        loaded(contents)
    assert all(f"{name}=" in str(refusal.value) for name in arguments)
    assert entries(loaded(contents, **arguments)) == expected


@pytest.mark.parametrize(
    ("contents", "options", "size"),
    [
        ("# Nodes: 10 Edges: 2/# FromNodeId ToNodeId/0 1/1 2", {}, 10),
        ("# Nodes: 3 Edges: 2/5 7/7 9000", {}, 9001),
        ("% asym unweighted/% 2 10 10/1 2/2 3", {}, 11),
        ("# Nodes: 10 Edges: 2/0 1/1 2", {"num_nodes": 3}, 3),
        ("4 2/0 1/1 2", {"header": True, "num_nodes": 4}, 4),
    ],
)
def test_the_number_of_nodes(loaded, contents, options, size):
    assert loaded(contents, **options).shape == (size, size)


def test_undirected_as_an_argument(loaded):
    both = entries(loaded("5 7 0.5/7 9 -2/9 7 -2/3 3 4", undirected=True))
    assert both == mirrored(WEIGHTED) | {(3, 3): 4}
    assert entries(loaded("Source,Target,Type/5,7,Undirected/7,9,", undirected=False)) == TWO


@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [
        (2**60 + 1, 2**60, [5, 2**60, 2**60 + 1]),
        (2**64 - 1, -3, [-3, 5, 2**64 - 1]),
        ("1e+05", "10.0", [5, 10, 100_000]),
        ("05", "5.0", ["05", "5", "5.0"]),
        ('"Zoë, ""Z"""', "New York", ["5", "New York", 'Zoë, "Z"']),
    ],
)
def test_ids_are_exact_and_sorted(loaded, first, second, ids):
    a, found = loaded(f"weight,to,from/0.5,5,{first}/2,{second},5", renumber=True)
    assert (found, a.shape) == (ids, (3, 3))
    five = type(ids[0])(5)
    by_weight = {value: edge for edge, value in entries((a, found)).items()}
    assert by_weight[0.5][1] == by_weight[2][0] == five
    assert {by_weight[0.5][0], by_weight[2][1], five} == set(ids)


def test_one_number_in_two_spellings_is_one_node(loaded):
    assert entries(loaded("5 7.0/7 9", renumber=True)) == TWO


@pytest.mark.parametrize("contents", ["#a,b/b,c/c,b", "b,c/#a,b/c,b"])
def test_a_name_may_look_like_a_comment(loaded, contents):
    with pytest.raises(ValueError, match="comments=True or comments=False"):
        loaded(contents, renumber=True)
    for comments, ids in ((True, ["b", "c"]), (False, ["#a", "b", "c"])):
        assert loaded(contents, renumber=True, comments=comments)[1] == ids


def test_names_in_another_encoding(loaded):
    with pytest.raises(ValueError, match="encoding="):
        loaded("from,to/caf\udce9,bar", renumber=True)
    assert loaded("from,to/caf\udce9,bar", renumber=True, encoding="cp1252")[1] == ["bar", "café"]


def test_the_separator_as_an_argument(loaded):
    assert loaded("a|1 b/b a|1", renumber=True, separator=" ")[1] == ["a|1", "b"]


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("5 7", {"source": 0}, "expected source to be given together with target"),
        ("5 7", {"weight": True}, "expected weight to be a column's name"),
        ("5 7", {"header": 0}, "expected header to be True or False"),
        ("5 7", {"num_nodes": -1}, "expected num_nodes to be"),
        ("5 7", {"decimal": ";"}, "expected decimal to be"),
        ("5 7", {"encoding": "latin-99"}, "expected encoding to be"),
        ("5 7", {"weight": 2}, "expected 2 to be one of the columns"),
        ("5 7", {"source": 1, "target": 1}, "to be different columns"),
        ("5 7/1 9", {"num_nodes": 9}, "line 2: the node 9 does not fit num_nodes=9"),
        ("5 7/1 9", {"num_nodes": 3, "renumber": True}, "4 nodes do not fit num_nodes=3"),
        ("5 7", {"num_nodes": 10**13}, "GiB to load"),
        ("5 7 {'cost': 1}", {"weight": "cots"}, "expected 'cots' to be one of"),
        ("5;7;1.5", {"decimal": ","}, "expected a number, but got '1.5'"),
        ("5 7/1.23457E+11 9", {"renumber": True}, "an id with all its digits"),
        ("from,to/,bob", {"renumber": True}, "line 2: a node has no name"),
    ],
)
def test_mistakes(loaded, contents, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(contents, **options)
