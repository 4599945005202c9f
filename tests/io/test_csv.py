from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haa_plugin.errors import HAAError
from haa_plugin.io.csv import read_table, write_table

CELLS = st.text("aé人 ,;\"'-0", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_read_table_reads_spreadsheet_exports(tmp_path_factory, rows, delimiter, newline, has_title):
    lines = [delimiter.join('"' + value.replace('"', '""') + '"' for value in row) for row in rows]
    header = [f"path{delimiter}person"]
    if has_title:
        header = ["\ufeffMy dataset", "", f" File Name{delimiter}PERSON ID", delimiter]
    file = tmp_path_factory.getbasetemp() / "table.csv"
    file.write_bytes(newline.join([*header, *lines, ""]).encode())
    assert [(row["path"], row["person"]) for row in read_table(file, ["path", "person"])] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2", "no header row"),
        (b"path,person\n", "no rows"),
        (b"path,person\nx,Doe, J", "line 2: expected 2 cells, got 3"),
        (b"path,person,person\nx,1,2", "two columns"),
        (b"path,person\nx,\xe9", "not UTF-8"),
        (b'path,person\na.png,"red\nb.png,blue\nc.png,green\n', "line 2: unclosed"),
        (b'path,person\na.png,red\nb.png,"blue', "line 3: unclosed"),
        (b'path,person\na.png,"red\nb.png,"blue"\nc.png,green\n', "line 2: unclosed"),
        (b'path,person\na.png,"red\nb.png,blue\nc.png,5"\n', "line 2: an unclosed"),
        (b'path,person\n"a.png,red\nb.png",blue\n', "line 2: an unclosed"),
        (b'path,person,"note\na.png,red,x\nb.png,blue,y\n', "line 1: unclosed"),
        (b'path,person,"note\na.png,red,5"\nb.png,blue,y\n', "line 1: an unclosed"),
    ],
)
def test_read_table_rejects_malformed_file(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(HAAError, match=f"t.csv.*{message}"):
        read_table("t.csv", ["path", "person"])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('"red,\nlong coat"', "red,\nlong coat"),
        ('"red"  ', "red"),
        ('5" heels', '5" heels'),
        ('"a ""b"" , c"', 'a "b" , c'),
    ],
)
def test_read_table_keeps_valid_quotes(cell, expected):
    Path("t.csv").write_text(f"path,note\na.png,{cell}\npath,note\nb.png,blue\n")
    assert [row["note"] for row in read_table("t.csv", ["path"])] == [expected, "blue"]


def test_write_table_escapes_formulas():
    write_table("t.csv", ["path", "person", "x"], [[Path("=cmd.png"), "=1+1", -0.5]])
    assert Path("t.csv").read_text().splitlines()[1] == "./=cmd.png,'=1+1,-0.5"
    assert read_table("t.csv", ["path"])[0].get_path() == str(Path.cwd() / "=cmd.png")


@pytest.mark.parametrize("cell", ["1100.25", "1100,25", "1,100.25", "1.100,25", "1\u00a0100,25", "1100.25\0"])
def test_row_parses_locale_numbers(cell):
    Path("t.csv").write_text(f"path;x\na.png;{cell}", encoding="utf-8")
    assert read_table("t.csv", ["path"])[0].get_number("x") == 1100.25
