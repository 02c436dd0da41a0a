"""However a CSV file is cut, its rows are read as the whole file's would be."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.batch import csv
from workers.batch.spec import Batch, Shaping
from workers.dialects import arrays
from workers.signature import Field, Signature

NUMBERS = ["1", "20", "1,5", "1.234", "1,234", "0.123", "2.5", "007", "", "A1", "true"]
DATES = ["01/02/2024", "13/02/2024", "02/13/2024", "2024-03-04", "", "soon"]


def read(path, piece_bytes, signature):
    batch = Batch("csv", "jsonl", Shaping(key_field="id"), signature, None, False, 0)
    return [
        label + chunk.instances(at, at + 1)
        for piece in csv.cut(str(path), "in", piece_bytes, batch)
        for chunk in csv.read(piece, batch)
        for at, label in enumerate(chunk.labels(chunk.sound))
    ]


def signature_of(layout, dtype):
    inputs = (Field("n", dtype), Field("day", "datetime")) if layout == "columns" else ()
    return Signature(interface="", layout=layout, inputs=inputs, methods={"predict": ()})


@pytest.mark.parametrize(
    "signature",
    [signature_of("columns", "float64"), signature_of("columns", "any"), signature_of("body", "")],
)
@given(rows=st.lists(st.tuples(st.sampled_from(NUMBERS), st.sampled_from(DATES)), max_size=5))
def test_the_cuts_change_nothing(tmp_path_factory, signature, rows):
    path = tmp_path_factory.getbasetemp() / "cuts.csv"
    path.write_text("id;n;day\n" + "".join(f"{at};{n};{day}\n" for at, (n, day) in enumerate(rows)))
    assert read(path, 1, signature) == read(path, 1 << 20, signature)


CELLS = [
    "1",
    "-2.5",
    "1e3",
    "",
    ".5",
    "nan",
    " 7",
    "007",
    "1,5",
    "[1]",
    "x",
    "1 2",
    "9" * 30,
    "true",
]


@settings(max_examples=400)
@given(
    lines=st.lists(st.lists(st.sampled_from(CELLS[:5] * 6 + CELLS), min_size=3, max_size=4)),
    separator=st.sampled_from(",;"),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    key=st.sampled_from(["", "id"]),
)
def test_plain_numbers_are_read_as_a_table_is(tmp_path_factory, lines, separator, ending, key):
    def everything():
        found = []
        for piece in csv.cut(str(path), "in", 40, batch):
            for chunk in csv.read(piece, batch):
                sound = list(chunk.sound)
                instances = json.loads(chunk.instances(0, len(sound)))
                where, shown = map(chunk.where, sound), map(list, sound and chunk.shown(sound))
                found += zip(sound and chunk.labels(sound), instances, where, shown, strict=True)
                found += chunk.faults.values()
        return repr(found)

    path, fields = tmp_path_factory.getbasetemp() / "plain.csv", [Field(n, "float64") for n in "ab"]
    path.write_bytes(ending.join(map(separator.join, [["b", "id", "a"], *lines])).encode())
    signature = Signature(interface="", layout="columns", inputs=fields, methods={"predict": ()})
    batch = Batch("csv", "jsonl", Shaping(key_field=key), signature, None, False, 0)
    with patch.object(arrays, "LONG_BYTES", 0):
        quickly = everything()
    with patch.object(csv.Numbers, "of", return_value=None):
        assert quickly == everything()


def test_a_far_line_settles_the_decimal_mark_and_the_order_of_a_date(tmp_path):
    (path := tmp_path / "in.csv").write_text("id;n;day\na;1.234;01/02/2024\nb;1,5;13/02/2024\n")
    first = read(path, 1, signature_of("columns", "float64"))[0]
    assert json.loads(first.removeprefix(b'{"key":"a"')) == [[1234, "2024-02-01T00:00:00"]]


@pytest.mark.parametrize(
    ("text", "layout", "left_out", "others"),
    [
        ("b,id,a\n1,007,2", "columns", [], {"id": "007"}),
        ('b,id,a\n1,"0,7",2', "columns", [], {"id": "0,7"}),
        (",note,A,b,note,\n0,x,1,2,y,", "columns", [], {"": "0", "note": "x", "note_": "y"}),
        ("a,id,b\n1,007,2", "columns", ["id"], {"id": "007"}),
        ("a,id,b\n1,007,2", "body", ["id"], {"id": "007"}),
        ("a,id,b\n1,007,2", "dropping", [], {"id": "007"}),
        ("1,007,2", "dropping", [], {"id": "007"}),
        ("b,a\n1,2", "columns", [], None),
        ("1,2", "columns", [], None),
    ],
)
def test_with_no_key_every_cell_is_echoed(tmp_path, text, layout, left_out, others):
    a, b, dropped = Field("a", "float64"), Field("b", "float64"), Field("id", "any", unused=True)
    signature = Signature(
        interface="",
        layout=layout.replace("dropping", "columns"),
        inputs={"columns": (a, b), "dropping": (a, dropped, b), "body": ()}[layout],
        methods={"predict": ()},
    )
    batch = Batch("csv", "jsonl", Shaping(excluded_fields=left_out), signature, None, False, 0)
    (path := tmp_path / "in.csv").write_text(text)
    (chunk,) = csv.read(*csv.cut(str(path), "in", 1000, batch), batch)
    (label,) = chunk.labels(chunk.sound)
    assert json.loads(label + b"}").get("otherColumns") == others


def test_a_short_first_line_is_only_that_rows_fault(tmp_path):
    fields = Field("a", "float64"), Field("b", "float64")
    signature = Signature(interface="", layout="columns", inputs=fields, methods={"predict": ()})
    batch = Batch("csv", "jsonl", Shaping(), signature, None, False, 0)
    (path := tmp_path / "in.csv").write_text('1\n"2",3\n')
    (chunk,) = csv.read(*csv.cut(str(path), "in", 1000, batch), batch)
    assert (list(chunk.faults), chunk.instances(0, 1)) == ([0], b"[[2.0,3.0]]")
