"""CSV and `.npy` bodies."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.support.models import call
from workers.columns import Columns
from workers.dialects import npy, tables
from workers.errors import BadRequest
from workers.runtimes.base import Runtime
from workers.signature import Field, Signature


def signature(*inputs, named=True, layout="columns"):
    return Signature(
        interface="", layout=layout, inputs=inputs, named=named, methods={"predict": ()}
    )


MIXED = signature(
    Field("unit price", "float64"),
    Field("code", "string", categories=("007", "a;b")),
    Field("count", "int32"),
    Field("sold", "bool"),
    Field("day", "datetime"),
)
NUMBERS = signature(Field("x0", "float64"), Field("x1", "float64"), named=False)
HEADER = "unit price,code,count,sold,day\n"
CLEAN = HEADER + "1234.5,007,3,true,2024-01-31\n,a;b,-4,false,2024-02-01\n"


def read(text, of=MIXED):
    return repr(Columns(of.inputs).to_cells(tables.read(text.encode(), of)).tolist())


def test_a_clean_file():
    assert read(CLEAN) == (
        "[[1234.5, '007', 3, True, datetime.datetime(2024, 1, 31, 0, 0)], "
        "[nan, 'a;b', -4, False, datetime.datetime(2024, 2, 1, 0, 0)]]"
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.removeprefix(HEADER),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Sales, by day\n,,,,\n" + CLEAN.upper().replace("A;B", "a;b") + ",,,,\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", ",,\n"),
        'sep=;\nUnit_Price;code;count;sold;day\n1.234,5;007;3,0;yes;31.01.2024\nNA;"a;b";-4;0;01.02.2024',
        ",day,sold,count,code,unit price,note\n"
        '0,1/31/2024,1,3,007,"1,234.50",x\n1,2/1/2024,0,-4,a;b,,y',
    ],
    ids=["no header", "blank lines", "a title", "tabs", "padding", "German", "American"],
)
def test_a_file_as_people_save_it(text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEADER + '"1,234",007,3,1,2024-01-31',
            "Line 2, unit price: '1,234' could be 1.234 or 1234",
        ),
        (
            HEADER + "1,007,3,1,01/02/2024",
            "Line 2, day: '01/02/2024' could have its day or its month",
        ),
        (HEADER + "cheap,007,3,1,2024-01-31", "Line 2, unit price: 'cheap' is not a number"),
        (HEADER + "1,007,,1,2024-01-31", r"\(count\): expected an integer, got null"),
        (HEADER + "1,007,3", "Line 2 has 3 cells, and 5 were expected"),
        (HEADER + '1,"007,3', "not valid CSV"),
        (CLEAN.replace("count", "amount"), "lacks field 'count'"),
        (
            HEADER + "1,A;B,3,1,2024-01-31",
            "Line 2, code: 'A;B' is not a category, but is much like",
        ),
        (HEADER, "no rows"),
    ],
    ids=range(9),
)
def test_what_is_wrong_or_ambiguous_is_named(text, message):
    with pytest.raises(BadRequest, match=message):
        read(text)


def test_without_names_only_a_line_of_words_is_a_header():
    assert read("a,b\n1,2", NUMBERS) == read("1;2", NUMBERS) == "[[1.0, 2.0]]"
    assert read("NaN,inf\n1e3,2", NUMBERS) == "[[nan, inf], [1000.0, 2.0]]"
    for text, line in [("1,b\n1,2", 1), ("1,2\na,b\n3,4", 2)]:
        with pytest.raises(BadRequest, match=f"Line {line}"):
            read(text, NUMBERS)


@given(arrays.arrays("f8", st.tuples(st.integers(1, 5), st.just(2))), st.booleans())
def test_numbers_round_trip(array, fortran):
    for codec in (tables, npy):
        body = codec.write({"y": np.asfortranarray(array) if fortran else array})
        np.testing.assert_array_equal(codec.read(body, NUMBERS)["float64"], array)


def test_text_stays_text_in_a_spreadsheet():
    labels = np.array(["=1+1", "-3", 'a,"b"'], object)
    assert tables.write({"y": labels}) == b'\'=1+1\n-3\n"a,""b"""\n'


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"1,2", "not a valid .npy"),
        (saved(np.zeros((9, 2)))[:-8], "does not fill its shape"),
        (saved(np.array([[{}, {}]])), "Python objects"),
        (saved(np.zeros((1, 3))), "expected 2 values, got 3"),
    ],
    ids=range(4),
)
def test_a_bad_array(body, message):
    with pytest.raises(BadRequest, match=message):
        npy.read(body, NUMBERS)


class Same(Runtime):
    signature = signature(Field("id", "int64"), layout="tensors")

    def run(self, method, inputs):
        return inputs


@pytest.mark.parametrize("accept", ["*/*", "text/csv;q=0.5, application/x-npy", "text/csv"])
@pytest.mark.parametrize("content_type", ["", "text/csv; charset=utf-8", "application/x-npy"])
def test_any_form_in_and_any_form_out_is_exact(content_type, accept):
    big = 2**53 + 1
    forms = {"csv": b"%d\n" % big, "npy": saved(np.array([big]))}
    body = next(
        (v for k, v in forms.items() if k in content_type),
        json.dumps({"instances": [big]}).encode(),
    )
    reply = call(Same(), body, "rawPredict", "", content_type, accept)
    assert reply == forms.get(accept[-3:], b'{"predictions":[%d]}' % big)
