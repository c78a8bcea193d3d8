"""An output replaces an earlier one of its kind, and any other file only with --overwrite."""

import pytest

from tests import toy


@pytest.fixture
def tickets(tmp_path):
    texts, labels = toy.tickets(6)
    return toy.write_csv(tmp_path / "train.csv", text=texts, label=labels, score=range(6))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl", "out.parquet", "out.html", "out.onnx"])
def test_an_output_can_be_repeated_but_spares_another_file(run, trained, tickets, tmp_path, name):
    out = tmp_path / name
    command = {
        ".html": ["evaluate", trained(), tickets, "--report", out],
        ".onnx": ["export", trained(), "--onnx", out],
    }.get(out.suffix, ["predict", trained(), tickets, "--out", out])
    out.write_text("my only copy")
    code, _, said = run(*command)
    assert (code, "--overwrite" in said, out.read_text()) == (1, True, "my only copy")
    assert run(*command, "--overwrite")[0] == run(*command)[0] == 0
    assert out.read_bytes() != b"my only copy"
    assert set(tmp_path.iterdir()) == {tickets, out}


@pytest.mark.parametrize(
    ("header", "is_replaced"),
    [
        ("text,label", False),
        ("text,prediction", False),
        ("text,prediction,score,abstained,corrected", False),
        ("text,prediction,score,abstained,path", True),
        ("text,team_prediction,team_score,team_abstained,tags_prediction,tags_score,tags_abstained", True),
    ],
)
def test_predictions_are_known_by_their_last_columns(run, trained, tickets, tmp_path, header, is_replaced):
    out = tmp_path / "out.csv"
    out.write_text(f"{header}\nmine{',' * header.count(',')}\n")
    code = run("predict", trained(), tickets, "--out", out)[0]
    assert (code == 0, "mine" not in out.read_text()) == (is_replaced, is_replaced)


def test_predictions_of_json_rows_with_differing_keys_can_be_repeated(run, trained, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "refund"}\n{"text": "crash", "id": 2}\n')
    command = ["predict", trained(), tmp_path / "in.jsonl", "--out", tmp_path / "out.jsonl"]
    assert run(*command)[0] == run(*command)[0] == 0


def test_a_space_is_written_again_only_with_overwrite_and_keeps_an_edited_page(run, trained, tmp_path):
    command = ["export", trained(), "--space", tmp_path / "space"]
    assert run(*command)[0] == 0
    (tmp_path / "space" / "app.py").write_text("# mine")
    assert "--overwrite" in run(*command)[2]
    assert run(*command, "--overwrite")[0] == 0
    assert [path.read_text() for path in (tmp_path / "space").rglob("*.edited-*")] == ["# mine"]
    assert run("labels", "list", tmp_path / "space" / "model")[0] == 0
