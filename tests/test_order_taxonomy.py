"""Labels with parents, from each source and through each interface."""

import csv
import io
import json

import pytest
from transformers import pipeline

from hf_labelemb import InputError, Label, LabelEmbeddingPipeline, TextClassifier
from hf_labelemb.data.checks import build_label_set
from hf_labelemb.data.inputs import as_examples, with_given_parents
from hf_labelemb.data.parents import with_parents
from tests import toy

TOPICS = {
    "billing > refund": ["refund", "charge"],
    "billing > other": ["invoice", "price"],
    "tech > login": ["login", "server"],
    "tech > other": ["crash", "bug"],
}


def task_of(labels, parents=None, described=(), separator=None, known=None):
    examples = with_given_parents(as_examples(["text"] * len(labels), labels), parents, known)
    described = [(None, label) for label in described]
    return with_parents(build_label_set(examples, described), examples, described, separator).tasks[0]


def paths(task):
    return {name: task.path(name) for name in task.names}


def split_columns(folder, name, seed):
    texts, labels = toy.tickets(160, seed, TOPICS)
    teams, leaves = zip(*(label.split(" > ") for label in labels), strict=True)
    return toy.write_csv(folder / name, text=texts, label=leaves, team=teams)


def test_paths_give_every_level():
    assert paths(task_of(["a/b/c/d", "a / b / e", "a/b", "f"], separator="/")) == {
        "a / b / e": ["a", "a/b", "a / b / e"],
        "a/b": ["a", "a/b"],
        "a/b/c/d": ["a", "a/b", "a/b/c", "a/b/c/d"],
        "f": ["f"],
    }
    assert task_of(["a/b", "a/c"]).parents == {}


def test_a_name_under_several_parents_is_spelled_out():
    labels = ["other", "other", "refund", "refund", "other", "billing"]
    assert paths(task_of(labels, ["billing", "tech", "billing", None, "other", ""])) == {
        "billing": ["billing"],
        "billing > other": ["billing", "billing > other"],
        "other": ["other"],
        "refund": ["billing", "refund"],
        "tech > other": ["tech", "tech > other"],
    }
    assert task_of(["x", "y"], [["a", "misc"], ["b", "misc"]]).path("y") == ["b", "b > misc", "y"]


def test_inner_nodes_keep_their_own_parents_and_descriptions():
    described = [Label("billing", "money", "support"), Label("unused", "", "support")]
    task = task_of([1, 2], {1: "billing", 2: None}, described)
    assert (task.values, task.path("1")) == ([1, 2], ["support", "billing", "1"])
    assert task.inner == (Label("support"), described[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["a", "b"], "parents": {"a": "x", "x": "y", "y": "x"}}, "cycle: '.' under '.' under '.'"),
        ({"labels": ["a>b", "a > b"], "separator": ">"}, "same path"),
        ({"labels": ["a>", "b"], "separator": ">"}, "empty step"),
        ({"labels": ["a>b", "c"], "separator": ">", "parents": {"a>b": "c"}}, "two parents, 'a' and 'c'"),
        ({"labels": ["a", "b"], "parents": ["x"]}, "2 texts but 1 parents"),
    ],
)
def test_a_broken_taxonomy_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        task_of(**arguments)


def test_a_parent_column_from_training_to_prediction(run, encoder, tmp_path):
    train, test, model = split_columns(tmp_path, "a.csv", 0), split_columns(tmp_path, "b.csv", 1), tmp_path / "model"
    labels = toy.write_csv(tmp_path / "labels.csv", label=["billing"], description=["money"], parent=["support"])
    flags = ["--architecture=order", "--parent-column=team", "--labels", labels, *toy.flags(encoder)]
    assert run("train", train, "--validation", test, "--out", model, *flags)[0] == 0
    scores = json.loads(run("evaluate", model, test, "--json")[1])
    assert list(scores["tasks"]["label"]["labels"]) == ["billing > other", "login", "refund", "tech > other"]
    assert scores["accuracy"] == scores["hierarchical_f1"] == 1
    first = next(csv.DictReader(io.StringIO(run("predict", model, test)[1])))
    assert (first["prediction"], first["path"]) == ("refund", "support > billing > refund")

    moved = toy.write_csv(tmp_path / "moved.csv", text=["refund"], label=["refund"], team=["tech"])
    assert "row 2: the label 'tech > refund' is not in the training data" in run("evaluate", model, moved)[2]


@pytest.mark.parametrize("name", ["order", "leam"])
def test_every_interface_falls_back_to_the_same_parent(make, run, name, tmp_path):
    texts, labels = toy.tickets(160, 0, TOPICS)
    both = ["payment " + text for text in toy.tickets(40, 2, {"": ["please", "help"]})[0]]  # either kind of billing
    classifier = make(name, path_separator=">", parent_fallback=0.9, epochs=10)
    classifier.fit(texts + both * 2, labels + [labels[0]] * 40 + [labels[1]] * 40).save_pretrained(tmp_path / "model")
    queries, expected = ["my login server", both[0]], ["tech > login", "billing"]

    loaded = TextClassifier.from_pretrained(tmp_path / "model")
    answers = loaded.classify(queries)
    assert [one.path for one in answers] == [["tech", "tech > login"], ["billing"]]
    assert answers[1].score == pytest.approx(loaded.predict_proba(queries)[1, :2].sum())
    assert loaded.predict(queries).tolist() == expected
    pipe = pipeline("text-classification", str(tmp_path / "model"), pipeline_class=LabelEmbeddingPipeline)
    assert [one["label"] for one in pipe(queries, evidence=True)] == expected
    printed = run("predict", tmp_path / "model", toy.write_csv(tmp_path / "new.csv", text=queries))[1]
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["prediction"] for row in rows] == expected
    assert float(rows[1]["score"]) == pytest.approx(answers[1].score, abs=1e-4)


def test_a_label_that_is_also_a_parent_and_edits_to_the_tree(make):
    topics = TOPICS | {"billing": ["payment", "late"]}
    classifier = make("order", path_separator=">").fit(*toy.tickets(200, 0, topics))
    assert classifier.score(*toy.tickets(50, 1, topics)) >= 0.95

    topics |= {"billing > abuse > fraud": toy.UNSEEN_TOPIC}
    classifier.update(*toy.tickets(240, 0, topics)).rename_label("billing", "money").remove_labels(["money"])
    assert classifier.classify("stolen fraud")[0].path == ["money", "billing > abuse", "billing > abuse > fraud"]


def test_a_fallback_needs_parents(make):
    with pytest.raises(InputError, match="parent_fallback needs"):
        make("order", parent_fallback=0.5).fit(*toy.tickets())
