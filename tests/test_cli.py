"""The commands, as a user types them."""

import csv
import io
import json
import os
import subprocess
import sys

import datasets
import pytest

from hf_labelemb import TextClassifier
from tests import toy


@pytest.fixture
def tickets(tmp_path):
    texts, labels = toy.tickets()
    return toy.write_csv(tmp_path / "tickets.csv", text=texts, label=labels)


def rows_of(printed):
    return list(csv.DictReader(io.StringIO(printed)))


def test_train_evaluate_and_predict_agree(run, encoder, tickets, tmp_path):
    code, table, _ = run("train", tickets, "--out", tmp_path / "m", *toy.flags(encoder))
    assert (code, "macro_f1" in table, "recall" in table, "epoch" in table) == (0, True, True, False)
    assert not (tmp_path / "m.checkpoints").exists()
    scores = json.loads(run("evaluate", tmp_path / "m", tickets, "--json")[1])
    rows = rows_of(run("predict", tmp_path / "m", tickets)[1])
    assert scores["accuracy"] == sum(row["prediction"] == row["label"] for row in rows) / len(rows) >= 0.9


def test_predict_keeps_every_row_and_column(run, trained, tmp_path):
    columns = {"id": ["007", "NA", "1.10"], "text": ["my refund\ninvoice", "", "server crash"], "score": list("abc")}
    rows = rows_of(run("predict", trained(), toy.write_csv(tmp_path / "new.csv", **columns))[1])
    assert {name: [row[name] for row in rows] for name in columns} == columns
    assert [(row["prediction"], row["abstained"]) for row in rows[::2]] == [("billing", "false"), ("tech", "false")]
    assert rows[1]["abstained"] == "true"
    expected = TextClassifier.from_pretrained(trained()).predict_proba(columns["text"]).max(1)
    assert [float(row["score_2"]) for row in rows] == pytest.approx(expected, abs=1e-4)


def test_three_label_columns_become_three_tasks_under_the_default_preset(run, encoder, tmp_path):
    texts, columns = toy.three_tasks()
    data = toy.write_csv(tmp_path / "tickets.csv", text=texts, **columns)
    named = [f"--label-column={name}" for name in columns]
    assert run("train", data, "--out", tmp_path / "m", *named, *toy.flags(encoder)[2:])[0] == 0
    model = TextClassifier.from_pretrained(tmp_path / "m").model
    tasks = model.config.label_set.tasks
    assert [(sorted(task.names), task.multi_label) for task in tasks[1:]] == [
        (["high", "low"], False),
        (["money", "now"], True),
    ]
    assert model.label_counts[model.config.label_set.rows(1)].sum() == sum(map(bool, columns["priority"]))
    new = toy.write_csv(tmp_path / "new.csv", text=["urgent refund my invoice", "the server is a crash"])
    answers = [
        (row["team_prediction"], row["priority_prediction"], set(row["tags_prediction"].split("|")))
        for row in rows_of(run("predict", tmp_path / "m", new)[1])
    ]
    assert answers == [("billing", "high", {"money", "now"}), ("tech", "low", {""})]


def test_explain_prints_spans_of_the_text(run, trained):
    found = json.loads(run("explain", trained(), "hello my Refund", "--json")[1])
    best = max(found["spans"], key=lambda span: span["weight"])
    assert (found["label"], found["text"][best["start"] : best["end"]]) == ("billing", "Refund")
    assert "Refund" in run("explain", trained(), "hello my Refund")[1]


def test_explain_writes_to_a_pipe_whose_encoding_lacks_a_character(run, trained, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert run("explain", trained(), "refund 好 café")[0] == 0
    assert "refund \\u597d café" in pipe.buffer.getvalue().decode("cp1252")


def test_a_hot_update_from_a_saved_model(run, trained, tmp_path):
    texts, labels = toy.tickets(160, topics=toy.TOPICS | {"abuse": toy.UNSEEN_TOPIC})
    data = toy.write_csv(tmp_path / "more.csv", text=texts, label=labels)
    assert run("train", data, "--from", trained(), "--out", tmp_path / "m")[0] == 0
    assert TextClassifier.from_pretrained(tmp_path / "m").score(texts, labels) >= 0.9


def test_a_hub_data_set_is_learned_from_its_training_split_and_never_scored_on_it(run, trained, tmp_path, monkeypatch):
    texts, labels = toy.tickets(40)
    rows, splits = datasets.Dataset.from_dict({"text": texts, "label": labels}), []
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, split: splits.append(split) or rows)
    update = ["train", "someone/tickets", "--from", trained(), "--out"]
    assert (run(*update, tmp_path / "m")[0], splits) == (0, ["train"])
    assert "as in someone/tickets:validation" in run(*update, tmp_path / "n", "--validation", "someone/tickets")[2]
    assert "Say which split" in run("evaluate", tmp_path / "m", "someone/tickets")[2]


def test_train_overwrites_nothing_unless_told_to(run, encoder, tickets, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "thesis.txt").write_text("mine")
    command = ["train", tickets, "--out", tmp_path / "m", *toy.flags(encoder)]
    assert "already holds other files" in run(*command)[2]
    assert run(*command, "--overwrite")[0] == 0
    assert "already holds a model" in run(*command)[2]
    assert (tmp_path / "m" / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label-column", "team"], "'text', 'label'"),
        (["--set", "epoch=2"], "Did you mean 'epochs'"),
        (["--preset", "fast", "--architecture", "laco"], "cannot run under"),
        (["--validation", "missing.csv"], "missing.csv"),
    ],
)
def test_a_mistake_gives_one_message_and_leaves_nothing(run, tickets, tmp_path, flags, message):
    code, printed, said = run("train", tickets, "--out", tmp_path / "m", *flags)
    assert (code, printed, said.count("Error:"), message in said) == (1, "", 1, True)
    assert list(tmp_path.iterdir()) == [tickets]


def test_list_shows_architectures_and_settings(run, architecture):
    assert architecture in run("list")[1]
    assert "learning_rate" in run("list", "settings", "--architecture", architecture)[1]


def labelemb(*arguments, stdin=b"", **environment):
    command = [sys.executable, "-m", "hf_labelemb", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, env=os.environ | environment, timeout=300)


@pytest.mark.slow
def test_a_first_run_with_no_network_says_what_to_do(tickets, tmp_path):
    done = labelemb("train", tickets, "--out", tmp_path / "m", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "hub"))
    assert (done.returncode, b"needs the network" in done.stderr, b"Traceback" in done.stderr) == (1, True, False)


@pytest.mark.slow
def test_lines_on_standard_input_in_an_ascii_locale(trained):
    done = labelemb("predict", trained(), stdin="refund 好, invoice\nserver crash\n".encode(), LC_ALL="C")
    rows = [(row["text"], row["prediction"]) for row in rows_of(done.stdout.decode())]
    assert rows == [("refund 好, invoice", "billing"), ("server crash", "tech")]
