"""The quick readers and writers of tables against the plain ones."""

import csv
import hashlib
import io

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from unskew.data import delimited
from unskew.results.delimited import csv_bytes
from unskew.workflow.provenance import data_fingerprint


def test_numbers_are_spelled_as_python_spells_them():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=5000) * 10.0 ** rng.integers(-9, 9, 5000), 0, 1, 0.99999999, 1e-4, 99999.99, np.inf]
    for digits in (6, 12):
        lines = csv_bytes(pd.DataFrame({"x": np.r_[values, np.nan], "y": 1}), digits).decode().splitlines()
        assert lines[1:] == [*(f"{value:.{digits}g},1" for value in values), ",1"]


@given(st.lists(st.text('a1 ,"\n\r=-é', max_size=5), min_size=1), st.sampled_from([str, object]))
def test_text_comes_back_and_is_no_formula(cells, dtype):
    written = csv_bytes(pd.DataFrame({"name": pd.Series(cells, dtype=dtype)})).decode()
    for cell, (found,) in zip(cells, list(csv.reader(io.StringIO(written, newline="")))[1:], strict=True):
        is_formula = cell.startswith("\r") or (
            cell.lstrip()[:1] in ("=", "-") and not cell.removeprefix("-").isdecimal()
        )
        assert found == "'" * is_formula + cell


@given(
    st.lists(st.lists(st.sampled_from(["", "a.jpg", "NA", "007", "é x ", "\t"]), min_size=3, max_size=3), max_size=5)
)
def test_arrow_reads_what_the_careful_reader_does(rows):
    body = "".join(",".join(row) + "\r\n" for row in rows)
    quick, careful = (delimited.from_text(f"path,b,{name}\r\n{body}", "t", None) for name in ("c", '"c"'))
    pd.testing.assert_frame_equal(quick[0], careful[0], check_index_type=False)
    assert quick[1] == careful[1]


@given(st.lists(st.tuples(st.sampled_from([b"\0" * 9, b"\xff" * 9, b"a" * 8 + b"\0", b"a" * 9]), st.integers(-1, 2))))
def test_the_fingerprint_is_the_hash_of_the_sorted_rows(rows):
    labels = np.array([[label, 1] for _, label in rows], dtype=np.int64)
    joined = b"".join(sorted(digest + row.tobytes() for (digest, _), row in zip(rows, labels, strict=True)))
    assert data_fingerprint([digest for digest, _ in rows], labels) == hashlib.sha256(joined).hexdigest()
