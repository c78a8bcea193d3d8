"""Corrections, new labels and merges keep what a model knew; `compare` shows what they changed."""

import itertools
import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from hf_labelemb import InputError, TextClassifier
from hf_labelemb.evaluation.comparison import Comparison
from tests import toy

TEXTS, LABELS = toy.tickets(150, 5)
ALL_TOPICS = toy.TOPICS | {"abuse": toy.UNSEEN_TOPIC}
CORRECTIONS = ["urgent hello today", "again about a urgent", "stolen again please"], ["tech", "billing", "shipping"]


def test_corrections_are_learned_and_the_rest_is_kept(trained, architecture, caplog):
    caplog.set_level(logging.INFO, "hf_labelemb")
    classifier = TextClassifier.from_pretrained(trained(architecture))
    texts, names = CORRECTIONS[0], list(toy.TOPICS)
    before, labels = classifier.score(TEXTS, LABELS), [names[names.index(one) - 1] for one in classifier.predict(texts)]
    assert classifier.update(texts, labels).predict(texts).tolist() == labels
    assert classifier.score(TEXTS, LABELS) >= before - 0.02
    assert "now gets 3 of the 3 given rows right" in caplog.text
    assert "held-out rows, before an update." in caplog.text


def test_one_correction_after_another_wears_nothing_down(trained):
    classifier = TextClassifier.from_pretrained(trained())
    before = classifier.score(TEXTS, LABELS)
    pairs = [
        (f"{one} {other}", label)
        for one, label in zip(toy.UNSEEN_TOPIC, list(toy.TOPICS) * 2, strict=False)
        for other in toy.FILLER[:2]
    ]
    for text, label in pairs:
        classifier.update([text], [label])
    assert classifier.score(*zip(*pairs, strict=True)) >= 0.9
    assert classifier.score(TEXTS, LABELS) >= before - 0.01


def test_rows_that_are_right_already_change_almost_nothing(trained):
    classifier = TextClassifier.from_pretrained(trained())
    before = classifier.predict_proba(TEXTS)
    classifier.update(*(column[:30:3] for column in toy.tickets()))
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), before, atol=0.02)


def test_rows_of_a_new_label_alone_add_it(trained, architecture):
    # The tiny random transformer puts all texts too close together for MTLE to place a label among them.
    classifier = TextClassifier.from_pretrained(trained(architecture, "fast" if architecture == "mtle" else None))
    before, new = classifier.score(TEXTS, LABELS), {"abuse": toy.UNSEEN_TOPIC}
    classifier.update(*toy.tickets(20, 0, new))
    assert classifier.score(*toy.tickets(40, 1, new)) >= 0.7
    assert classifier.score(TEXTS, LABELS) >= before - 0.05


@pytest.mark.parametrize("name", ["leam", "mthia"])
def test_a_new_task_leaves_the_old_one_as_it_was(trained, name):
    classifier, (texts, columns) = TextClassifier.from_pretrained(trained(name)), toy.three_tasks(300)
    before, decision = classifier.score(TEXTS, LABELS), classifier.model.config.decision(0)
    classifier.update(texts, {"priority": columns["priority"]})
    others, gold = toy.three_tasks(100, 1)
    assert classifier.evaluate(others, {"priority": gold["priority"]})["accuracy"] >= 0.9
    assert (classifier.predict(TEXTS) == LABELS).mean() >= before - 0.02
    assert classifier.model.config.decision(0).temperature == decision.temperature
    assert classifier.model.config.decision(1).source.endswith("held-out rows")


@pytest.mark.parametrize("tags", [False, True])
def test_many_new_rows_teach_as_much_as_a_new_training(make, tags):
    def reviews(count, seed):
        """Each word leans a little toward one rating, so no margin parts the two."""
        chance, words = np.random.default_rng(seed), np.array([*itertools.chain(*ALL_TOPICS.values()), *toy.FILLER])
        leans, picks = np.random.default_rng(0).normal(size=len(words)), chance.integers(len(words), size=(count, 8))
        is_good = leans[picks].sum(1) + chance.normal(size=count) > 0
        labels = [["good"] * good if tags else "good" if good else "bad" for good in is_good.tolist()]
        return [" ".join(row) for row in words[picks]], labels

    rows, test = reviews(800, 1), reviews(1000, 2)
    classifier = make(preset="fast").fit(*reviews(120, 3)).update(*rows)
    assert classifier.score(*test) >= make(preset="fast").fit(*rows).score(*test) - 0.02
    assert classifier.model.config.decision(0).source.endswith("held-out rows")
    assert classifier.model.config.provenance["training_rows"] > 900


def test_many_rows_of_one_label_do_not_drown_the_others(trained):
    classifier, texts = TextClassifier.from_pretrained(trained()), toy.tickets(900, 2)[0][::3]
    before = classifier.score(TEXTS, LABELS)
    classifier.update([*texts, "invoice refund", "parcel late"], [*["tech"] * len(texts), "billing", "shipping"])
    assert classifier.score(TEXTS, LABELS) >= before - 0.03
    assert classifier.model.config.decision(0).source.endswith("before an update")


def test_a_task_that_had_only_names_is_learned_as_a_new_one(trained):
    classifier, (texts, columns) = TextClassifier.from_pretrained(trained()), toy.three_tasks(300)
    before = classifier.score(TEXTS, LABELS)
    classifier.add_labels(["high", "low"], task="priority").update(texts, {"priority": columns["priority"]})
    others, gold = toy.three_tasks(100, 1)
    assert classifier.evaluate(others, {"priority": gold["priority"]})["accuracy"] >= 0.9
    assert (classifier.predict(TEXTS) == LABELS).mean() >= before - 0.02
    assert classifier.model.config.decision(1).source.endswith("held-out rows")


def test_a_tagger_learns_that_a_text_has_other_tags_or_none(trained):
    classifier, rows = TextClassifier.from_pretrained(trained(tags=True)), toy.tagged(100, 3)
    before = classifier.score(*rows)
    assert classifier.update(["urgent today"], [["billing"]]).predict("urgent today") == [["billing"]]
    assert classifier.update(["urgent today"], [[]]).predict("urgent today") == [[]]
    assert classifier.score(*rows) >= before - 0.03


def test_validation_rows_refit_the_decisions(trained):
    classifier = TextClassifier.from_pretrained(trained()).update(*CORRECTIONS, validation=(TEXTS, LABELS))
    assert classifier.model.config.decision(0).source == "150 validation rows"
    assert classifier.model.config.provenance["scores"]["accuracy"] == classifier.score(TEXTS, LABELS)


def test_more_examples_for_a_label_that_exists(trained, run, tmp_path):
    texts, labels = toy.tickets(10, 0, {"billing": toy.UNSEEN_TOPIC})
    rows = toy.write_csv(tmp_path / "more.csv", text=texts, label=labels)
    assert run("labels", "add", trained(), "billing", "--examples", rows, "--out", tmp_path / "m")[0] == 0
    from_python = TextClassifier.from_pretrained(trained()).add_labels(["billing"], {"billing": texts})
    for classifier in (TextClassifier.from_pretrained(tmp_path / "m"), from_python):
        assert (classifier.score(texts, labels), len(classifier.classes_)) == (1, 3)
        assert classifier.score(TEXTS, LABELS) >= 0.95


@pytest.mark.parametrize(
    ("name", "into"), [("leam", "billing"), ("leam", "orders"), ("mtle", "orders"), ("exam", "orders")]
)
def test_a_merged_label_takes_the_texts_of_both(trained, run, tmp_path, name, into):
    assert run("labels", "merge", trained(name), "billing", "shipping", "--into", into, "--out", tmp_path / "m")[0] == 0
    classifier = TextClassifier.from_pretrained(tmp_path / "m")
    assert sorted(classifier.classes_) == [into, "tech"]
    assert classifier.score(TEXTS, [label if label == "tech" else into for label in LABELS]) >= 0.9
    assert sorted(classifier.model.label_counts.tolist()) == [50, 100]


def test_merged_tags_and_refused_merges(trained):
    classifier, (texts, tags) = TextClassifier.from_pretrained(trained(tags=True)), toy.tagged(100, 3)
    for labels, message in ((["tech"], "at least two"), (["tech", "teck"], "no label 'teck'")):
        with pytest.raises(InputError, match=message):
            classifier.merge_labels(labels, "tech")
    classifier.merge_labels(["shipping"], into="billing")
    assert classifier.score(texts, [[tag.replace("shipping", "billing") for tag in row] for row in tags]) >= 0.8


def test_a_comparison_counts_by_row_and_by_label():
    found = Comparison([*"aaaaaaab", "b", None], [*"bbbbbbbb", "a", "a"], [*"aaaaaaaa", "c", "b"])
    assert [(one.row, one.outcome) for one in found.changes()[:1] + found.changes()[-2:]] == [
        (7, "broken"),
        (8, "still wrong"),
        (9, "changed"),
    ]
    summary = found.summary()
    assert summary.pop("labels") == {"b": {"fixed": 0, "broken": 1}, "a": {"fixed": 7, "broken": 0}}
    expected = {"rows": 10, "changed": 10, "old_accuracy": 1 / 9, "new_accuracy": 7 / 9, "fixed": 7, "broken": 1}
    assert summary == pytest.approx(expected | {"p_value": 2 * binom.cdf(1, 8, 0.5)})
    tags = Comparison([["a", "b"], []], [["b", "c"], []], [["b", "a"], ["a"]]).summary()
    assert tags["labels"] == {"a": {"fixed": 1, "broken": 1}, "c": {"fixed": 1, "broken": 0}}


def test_compare_with_and_without_labels(trained, run, tmp_path):
    texts, labels = toy.tickets(40, 1, ALL_TOPICS)
    TextClassifier.from_pretrained(trained()).update(texts[3::4], labels[3::4]).save_pretrained(tmp_path / "new")
    command = ["compare", trained(), tmp_path / "new"]
    labelled = toy.write_csv(tmp_path / "a.csv", text=[f"=1 {text}" for text in texts], label=labels)
    assert "10 fixed and 0 broken. NEW is better by more than chance" in run(*command, labelled)[1]
    assert run(*command, labelled, "--out", tmp_path / "changes.csv")[0] == 0
    assert pd.read_csv(tmp_path / "changes.csv")["text"].str.startswith("'=1").tolist() == [True] * 10
    found = json.loads(run(*command, toy.write_csv(tmp_path / "b.csv", id=range(40), text=texts), "--json")[1])
    assert found["tasks"] == {"label": {"rows": 40, "changed": 10}}
    assert [(one["text"], one["new"]) for one in found["changes"]] == [(text, "abuse") for text in texts[3::4]]


@pytest.mark.slow
def test_a_few_rows_of_new_labels_leave_the_example_model_whole():
    tickets = pd.read_csv(Path(__file__).parents[1] / "examples" / "tickets.csv")
    classifier = TextClassifier("fast", settings={"cross_validate": False}).fit(tickets["text"], tickets["label"])
    texts = [
        "Do you have vacancies?",
        "I would like a job with you",
        "Our newspaper wants an interview",
        "Press kit, please",
    ]
    assert (
        classifier.update(texts, ["jobs", "jobs", "press", "press"]).score(texts, ["jobs", "jobs", "press", "press"])
        == 1
    )
    assert classifier.score(tickets["text"], tickets["label"]) >= 0.98


@pytest.mark.parametrize("label", ["abuse", 2.5])
def test_a_model_of_integers_takes_a_label_of_another_kind(make, label):
    classifier = make(epochs=1).fit(TEXTS, [row % 3 for row in range(len(TEXTS))])
    assert classifier.update(["stolen"], [label]).classes_.tolist() == ["0", "1", "2", str(label)]


def test_labels_merge_into_their_parent(make):
    parents = dict.fromkeys(toy.TOPICS, "orders") | {"orders": "shop"}
    classifier = make(epochs=1).fit(TEXTS, LABELS, parents=parents).merge_labels(["billing", "shipping"], "orders")
    task = classifier.model.config.label_set.tasks[0]
    assert (task.names, task.parents) == (["orders", "tech"], {"orders": "shop", "tech": "orders"})
    assert [node.name for node in task.inner] == ["shop"]


def test_a_merged_label_takes_over_the_positive_labels_threshold(trained, caplog):
    classifier = TextClassifier.from_pretrained(trained())
    before = classifier.calibrate(TEXTS, LABELS, positive_label="tech", target_recall=0.9).model.config.decision(0)
    after = classifier.merge_labels(["tech"], into="billing").model.config.decision(0)
    assert after.thresholds == {"billing": before.thresholds["tech"]}
    assert after.own_min_fits == {"billing": before.own_min_fits["tech"]}
    assert "Calibrate to meet its target again" in caplog.text


def test_an_update_follows_a_new_target_and_keeps_an_old_one(trained, caplog):
    classifier = TextClassifier.from_pretrained(trained())
    before = classifier.calibrate(TEXTS, LABELS, positive_label="tech", target_precision=0.9).model.config.decision(0)
    assert classifier.update(*CORRECTIONS).model.config.decision(0).thresholds == before.thresholds
    assert "cannot be checked" not in caplog.text
    classifier.update(*CORRECTIONS, settings={"positive_label": "billing", "target_precision": 0.8})
    after = classifier.model.config.decision(0)
    assert (after.positive_label, after.thresholds, after.own_min_fits) == ("billing", {"billing": 0.8}, {})
    assert "its target cannot be checked" in caplog.text


def test_out_of_scope_rows_are_no_label_to_update_or_add(make, run, tmp_path, caplog):
    classifier, folder = make(out_of_scope_label="other").fit(TEXTS, LABELS), tmp_path / "model"
    classifier.save_pretrained(folder)
    classifier.update(["hello today", "server bug"], ["other", "tech"])
    assert "does not learn from rows labelled 'other'" in caplog.text
    rows = toy.write_csv(tmp_path / "b.csv", text=["bug", "hello", "thief"], label=["Tech", "other", "abuse"])
    assert run("labels", "add", folder, "--examples", rows)[0] == 0
    assert sorted(TextClassifier.from_pretrained(folder).classes_) == sorted(ALL_TOPICS)


def test_compare_looks_past_the_spelling_of_a_label(trained, run, tmp_path):
    TextClassifier.from_pretrained(trained()).rename_label("tech", "Tech").save_pretrained(tmp_path / "new")
    rows = toy.write_csv(tmp_path / "a.csv", text=TEXTS, label=LABELS)
    assert json.loads(run("compare", trained(), tmp_path / "new", rows, "--json")[1])["changes"] == []


def test_an_update_that_asks_too_much_does_not_wreck_a_transformer(encoder):
    classifier = TextClassifier.zero_shot(list(toy.TOPICS), encoder=encoder).update(*toy.tickets(30))
    assert classifier.score(*toy.tickets(30)) >= 0.5  # a wrecked one gives every text the same label


def test_an_update_keeps_the_models_spelling_and_replaces_its_target(make):
    classifier = make(positive_label="tech", target_precision=0.8).fit(*toy.tickets()).rename_label("tech", "bugs")
    assert classifier.model.config.provenance["settings"]["positive_label"] == "bugs"
    classifier.update(
        ["late parcel"], ["shipping"], descriptions={"Shipping": "parcels"}, settings={"target_recall": 0.9}
    )
    assert sorted(classifier.classes_) == ["billing", "bugs", "shipping"]
    assert classifier.model.config.provenance["settings"]["target_precision"] is None
