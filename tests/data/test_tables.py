import csv
import gzip
import io
import json
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hf_labelemb.data import limits
from hf_labelemb.data.formats import files
from hf_labelemb.data.formats.hub import hub_dataset
from hf_labelemb.data.tables import ReadOptions, read_table, stream_table
from hf_labelemb.models.errors import InputError

ROWS = [["Café closed, again; it’s a shame", "NA"], ['Two\nlines, "quoted"', "007"], ["null", "1.10"], ["a|b", "1.1"]]


def rows_of(path, names=("text", "label"), **options):
    table = read_table(path, ReadOptions(**options))
    return [list(row) for row in zip(*map(table.cells, names), strict=True)]


def as_csv(rows, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *rows])
    return out.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


RECORDS = [{"text": text, "label": label} for text, label in ROWS]
SAME_TABLE = {
    "plain.csv": as_csv(ROWS, lineterminator="\n"),
    "windows.csv": as_csv(ROWS),
    "semicolons.csv": as_csv(ROWS, delimiter=";"),
    "bars.csv": as_csv(ROWS, delimiter="|"),
    "tabs.tsv": as_csv(ROWS, delimiter="\t"),
    "all_quoted.CSV": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "bom.csv": as_csv(ROWS).encode("utf-8-sig"),
    "unicode_text.txt": as_csv(ROWS, delimiter="\t").encode("utf-16"),
    "western.csv": as_csv(ROWS).encode("cp1252"),
    "title.csv": 'Export of "tickets", May\r\n\r\n' + as_csv(ROWS, delimiter=";"),
    "padded_title.csv": "Tickets,\r\n,\r\n" + as_csv(ROWS),
    "blank_lines.csv": "\n" + as_csv([ROWS[0], [], *ROWS[1:]]) + "  \n\n",
    "trailing_delimiters.csv": as_csv([[*row, ""] for row in ROWS]),
    "header_case.csv": as_csv(ROWS, header=(" Text ", "LABEL")),
    "packed.csv.gz": gzip.compress(as_csv(ROWS).encode()),
    "lines.jsonl": "\r\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({name: dict(enumerate(row[name] for row in RECORDS)) for name in RECORDS[0]}),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_cells(write, name):
    assert rows_of(write(name, SAME_TABLE[name])) == ROWS


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("gbk", [["我的包裹还没有到，请帮我查一下", "物流"], ["信用卡被重复扣款了", "账单"]]),
        ("shift_jis", [["荷物がまだ届いていません", "配送"], ["二重に請求されました", "請求"]]),
        ("cp1251", [["Моя посылка до сих пор не пришла", "доставка"], ["Деньги списали дважды", "оплата"]]),
    ],
)
def test_legacy_encodings_are_read_and_reported(write, caplog, encoding, rows):
    assert rows_of(write("a.csv", as_csv(rows), encoding)) == rows
    assert "--encoding" in caplog.text


def test_flags_settle_encoding_and_delimiter(write):
    path = write("a.csv", "text:label\nžluť:a\n", "cp852")
    assert rows_of(path, encoding="cp852", delimiter=":") == [["žluť", "a"]]
    with pytest.raises(InputError, match=r"a\.csv, line 2 is not valid utf-8.*--encoding"):
        rows_of(path, encoding="utf8")
    with pytest.raises(InputError, match="'klingon' is unknown"):
        rows_of(path, encoding="klingon")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\n\nhello, you,a\n", r"a\.csv, row 3 has 3 cell.*'hello', ' you', 'a'.*quotes"),
        ("a.csv", 'text,label\n"x\ny",a\nshort\n', "row 3 has 1 cell"),
        ("a.csv", 'label,text\na,fine\nb,"never closed\na,next\n', "row 3: a quote in 'b,\"never closed"),
        ("a.csv", 'text,label\n"open,a\nsay "hi,b\n', "row 2: a quote"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', "row 3 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "row 2 holds"),
        ("a.json", '[{"text": "a"}, {"text": "b"}', "row 3 is not valid JSON"),
        ("a.csv.gz", gzip.compress(b"text\nhello\n", mtime=0)[:-6], "cut short"),
        ("a.parquet", b"PAR1 and no more", "not a whole Parquet file"),
        ("a.xlsx", b"PK\x03\x04 and no more", "as a workbook"),
        ("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not valid utf-8. If the file is text"),
        ("a.csv", "body,label\nx,a\n", "no column 'text'. Its columns are 'body', 'label'"),
        ("a.csv", "Text,TEXT,label\nx,y,a\n", "columns 'TEXT', 'Text'. Rename"),
    ],
)
def test_broken_files_are_refused_by_name_and_row(write, name, content, message):
    with pytest.raises(InputError, match=message):
        rows_of(write(name, content))


def test_a_quote_in_an_unquoted_tsv_file_does_not_merge_rows(write):
    path = write("a.tsv", 'text\tlabel\n"Great start\tgood\nbad end"!\tbad\n"Hi" she said\tgood\n')
    assert rows_of(path) == [['"Great start', "good"], ['bad end"!', "bad"], ['"Hi" she said', "good"]]


def test_a_data_row_is_not_taken_for_the_header(write):
    assert read_table(write("a.csv", "id,channel\n1,mail\n2,text\n3,mail\n")).cells("id") == ["1", "2", "3"]


def test_one_column_keeps_its_commas_and_blank_rows(write):
    assert read_table(write("a.csv", 'text\na, b\n\n"c\nd"\n')).cells("text") == ["a, b", "", "c\nd"]


def test_json_values_are_text_as_written(write):
    values = ["1.10", "1.1", "7", "true", "null", '"2024-01-02"', '[1, "a"]', "NaN"]
    table = read_table(write("a.jsonl", "".join(f'{{"label": {value}}}\n' for value in values) + "{}"))
    assert table.cells("label") == ["1.10", "1.1", "7", "true", "", "2024-01-02", ["1", "a"], "", ""]


def test_parquet_values_are_text(tmp_path):
    columns = {"a": [1, None], "b": [0.5, float("nan")], "c": [[3, 4], None], "d": pa.array("xy").dictionary_encode()}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.parquet", "abcd") == [["1", "0.5", ["3", "4"], "x"], ["", "", [], "y"]]


def test_workbook_with_a_title_numbers_merged_cells_and_notes(tmp_path):
    book = workbook(Notes=[["Read me"]], Data=[["Tickets"], [], ["Text", "Label"], ["a", 1], ["b", 2.5], ["c", "007"]])
    book["Data"].append(["d"])
    book["Data"].merge_cells("B6:B7")
    book.save(tmp_path / "a.xlsx")
    assert rows_of(tmp_path / "a.xlsx") == [["a", "1"], ["b", "2.5"], ["c", "007"], ["d", "007"]]
    assert read_table(tmp_path / "a.xlsx").where(1).endswith("a.xlsx, row 5")


def test_two_likely_sheets_need_the_flag(tmp_path):
    workbook(May=[["text", "label"], ["a", "x"]], June=[["text", "label"], ["b", "y"]]).save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        read_table(tmp_path / "a.xlsx")
    assert rows_of(tmp_path / "a.xlsx", sheet="june") == [["b", "y"]]


def test_fasttext_files(write):
    assert rows_of(write("a.txt", "__label__a one, two\nthree __label__b\n")) == [["one, two", "a"], ["three", "b"]]
    tagged = write("b.train", "__label__a one\n__label__a __label__b two\n")
    assert rows_of(tagged, ("text", "labels")) == [["one", ["a"]], ["two", ["a", "b"]]]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('call, text, or write\r\n\r\n"quoted\u2028on', ["call, text, or write", "", '"quoted\u2028on']),
        ("id,text\n1,hello\n", ["hello"]),
        ('{"text": "hello"}\n', ["hello"]),
        ("", []),
    ],
)
def test_standard_input(monkeypatch, content, texts):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert read_table("-").cells("text") == texts


def test_limits(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("xl/sharedStrings.xml", bytes(2_000_000))
    for name, content, message in [
        ("long.csv", "text\n" + "a" * 200, "line 2 is longer than the limit of 100 characters"),
        ("long.json", json.dumps([{"text": "a" * 300}]), "limit of 100 characters"),
        ("packed.csv.gz", gzip.compress(bytes(2_000_000)), "unpacks to more than"),
        ("packed.xlsx", archive.getvalue(), "unpacks to more than"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(write(name, content))


def test_a_cell_of_many_lines_has_the_same_limit(write):
    def cell(length):
        return write("a.csv", 'text\n"' + ("a" * 9_999 + "\n") * (length // 10_000) + '"')

    assert len(read_table(cell(200_000)).cells("text")[0]) == 200_000  # more than Python's own limit
    with pytest.raises(InputError, match=r"row 2: .* at most 16,000,000 characters"):
        read_table(cell(16_010_000))


def test_bad_bytes_far_into_a_file_are_named_by_line(write):
    with pytest.raises(InputError, match="line 5002 is not valid utf-8"):
        rows_of(write("a.csv", b"text,label\n" + b"fine,a\n" * 5000 + b"caf\xe9,b\n"), encoding="utf-8")


@pytest.mark.parametrize("source", ["tickets", "dta/tickets.csv", "dta/tickets.cvs", "tests/tickets", "./a/b", "a/b/c"])
def test_a_mistyped_file_name_stays_off_the_network(source):
    assert hub_dataset(source) is None
    with pytest.raises(InputError, match=f"Cannot read {source}: No such file"):
        read_table(source)


def test_hub_data_set_gives_class_names(monkeypatch):
    import datasets

    names = datasets.ClassLabel(names=["World", "Sports"])
    features = datasets.Features(text=datasets.Value("string"), label=names, tags=datasets.List(names))
    dataset = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1], "tags": [[0, 1], []]}, features)
    calls = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *args, split: calls.append((*args, split)) or dataset)
    rows = rows_of("someone/news-v1.0", ("text", "label", "tags"), dataset_config="en")
    assert rows == [["a", "Sports", ["World", "Sports"]], ["b", "", []]]
    read_table("hf://datasets/someone/news.en:test")
    assert calls == [("someone/news-v1.0", "en", "train"), ("someone/news.en", None, "test")]


cells = st.text(st.sampled_from("ab ,;|\t\"'\\\n\r0é語\u2028\ufeff{}[]"), max_size=8)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.lists(cells, min_size=2, max_size=2), max_size=8),
    form=st.sampled_from([",", ";", "\t", "jsonl", "json"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.integers(12, 60),
)
def test_any_cells_come_back_wherever_the_chunks_end(write, monkeypatch, rows, form, encoding, block):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", block)
    records = [{"text": text, "label": label} for text, label in rows]
    if form == "json":
        path = write("a.json", json.dumps(records, indent=1, ensure_ascii=False), encoding)
    elif form == "jsonl":
        path = write("a.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in records), encoding)
    else:
        path = write("a.csv", as_csv(rows, delimiter=form), encoding)
    chunks = [chunk for chunk in stream_table(path) if len(chunk)]
    assert [
        list(row) for chunk in chunks for row in zip(chunk.cells("text"), chunk.cells("label"), strict=True)
    ] == rows
    first = 1 if form.startswith("json") else 2
    assert read_table(path).row_numbers.tolist() == list(range(first, first + len(rows)))
