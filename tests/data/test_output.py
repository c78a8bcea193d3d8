import csv
import datetime
import errno
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_labelemb.data.formats import files
from hf_labelemb.data.tables import read_table, stream_table
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.output import write_tables

SOURCE = 'id,text,Score\n007,"two\r\nlines, ""quoted""",1.10\n,,\nNA,=1+1,\n'


def predicted(path, label="a"):
    for chunk in stream_table(path):
        yield chunk, {"prediction": [label] * len(chunk), "score": np.full(len(chunk), 0.9, np.float32)}


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl", "out.parquet", "new/out.csv.gz"])
def test_every_row_comes_out_untouched_and_in_order(write, tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 16)
    assert write_tables(predicted(write("in.csv", SOURCE)), tmp_path / name) == 3
    table = read_table(tmp_path / name)
    assert {name: table.cells(name) for name in table.names} == {
        "id": ["007", "", "NA"],
        "text": ['two\r\nlines, "quoted"', "", "=1+1"],
        "Score": ["1.10", "", ""],
        "prediction": ["a"] * 3,
        "score_2": ["0.9"] * 3,
    }


def test_standard_output_and_a_file_without_rows(write, capsys):
    assert write_tables(predicted(write("in.csv", "id,text\n")), None) == 0
    assert list(csv.reader(capsys.readouterr().out.splitlines())) == [["id", "text", "prediction", "score"]]


def test_added_cells_are_not_formulas(write, tmp_path):
    labels = ["=cmd()", "@a", "-1", "+a", "ok"]
    added = {"=p": labels, "tags": [["-x", "y"], [], ["a", "=b"], [], []], "abstained": np.arange(5) == 0}
    write_tables([(read_table(write("in.txt", "a\nb\nc\nd\ne\n")), added)], tmp_path / "out.csv")
    assert [row[1:] for row in csv_rows(tmp_path / "out.csv")] == [
        ["'=p", "tags", "abstained"],
        ["'=cmd()", "'-x|y", "true"],
        ["'@a", "", "false"],
        ["-1", "a|=b", "false"],
        ["'+a", "", "false"],
        ["ok", "", "false"],
    ]


def test_json_values_keep_their_types(write, tmp_path):
    path = write("in.jsonl", '{"id": 7, "v": 1.10, "meta": {"a": [1]}, "on": "2024-01-02", "text": null}\n{}\n')
    write_tables(predicted(path, "=a"), tmp_path / "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text().splitlines() == [
        '{"id": 7, "v": 1.10, "meta": {"a": [1]}, "on": "2024-01-02", "text": null, "prediction": "=a", "score": 0.9}',
        '{"prediction": "=a", "score": 0.9}',
    ]
    write_tables(predicted(path), tmp_path / "out.parquet")
    first = pq.read_table(tmp_path / "out.parquet").drop_columns("score").to_pylist()[0]
    assert first == {"id": 7, "v": 1.1, "meta": {"a": [1]}, "on": "2024-01-02", "text": None, "prediction": "a"}
    write_tables(predicted(path), tmp_path / "out.csv")
    assert csv_rows(tmp_path / "out.csv")[1] == ["7", "1.10", '{"a": [1]}', "2024-01-02", "", "a", "0.9"]


def test_parquet_values_keep_their_types(tmp_path):
    source = pa.table({"id": pa.array([7], pa.int16()), "on": [datetime.date(2024, 1, 2)], "tags": [["a"]]})
    pq.write_table(source, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.jsonl"):
        write_tables(predicted(tmp_path / "in.parquet"), tmp_path / name)
    assert pq.read_table(tmp_path / "out.parquet").select(source.column_names) == source
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert row == {"id": 7, "on": "2024-01-02", "tags": ["a"], "prediction": "a", "score": 0.9}


def test_json_keys_that_come_and_go(write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 4)
    lines = ['{"text": "a", "id": 1}\n', '{"text": "b"}\n']
    write_tables(predicted(write("in.jsonl", "".join(lines))), tmp_path / "out.csv")
    assert [row[:2] for row in csv_rows(tmp_path / "out.csv")] == [["text", "id"], ["a", "1"], ["b", ""]]
    with pytest.raises(InputError, match=r"row 2.*'id'.*\.jsonl"):
        write_tables(predicted(write("in.jsonl", "".join(reversed(lines)))), tmp_path / "other.csv")


def test_nested_json_is_never_trimmed_to_fit_parquet(write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 4)
    lines = ['{"m": {"a": 1, "b": 2}, "e": {}}\n', '{"m": {"a": 3}, "e": {}}\n']
    write_tables(predicted(write("in.jsonl", "".join(lines))), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["m"].to_pylist() == [{"a": 1, "b": 2}, {"a": 3, "b": None}]
    with pytest.raises(InputError, match=r"row 2.*another type.*\.jsonl"):
        write_tables(predicted(write("in.jsonl", "".join(reversed(lines)))), tmp_path / "other.parquet")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interruption_leaves_the_old_file(write, tmp_path, name):
    source, out = write("in.csv", SOURCE), write(name, "old")

    def interrupted():
        yield from predicted(source)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_tables(interrupted(), out, overwrite=True)
    assert out.read_text() == "old"
    assert set(tmp_path.iterdir()) == {source, out}


def test_a_full_disk_leaves_no_file(write, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    source = write("in.csv", SOURCE)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"Cannot write .*out\.csv: No space left"):
        write_tables(predicted(source), tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [source]


def test_an_unknown_suffix_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match=r"'\.csv', '\.tsv', '\.jsonl'"):
        write_tables(predicted("missing.csv"), tmp_path / "out.xlsx")
