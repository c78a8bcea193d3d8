"""Skewed labels: honest probabilities, targets for one label, weights, and calibration on small or new data."""

import json
import random

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score
from transformers import pipeline

from hf_labelemb import InputError, TextClassifier
from tests import toy

CLUES = [*toy.UNSEEN_TOPIC, toy.URGENT]


def reports(count, seed, share=0.05, in_fraud=0.55):
    """A few frauds. Any row may hold the words that point to one."""
    chance = random.Random(seed)
    labels = ["fraud" if chance.random() < share else "fine" for _ in range(count)]
    odds = {"fraud": in_fraud, "fine": 0.06}
    return [toy.sentence([word for word in CLUES if chance.random() < odds[label]], chance) for label in labels], labels


@pytest.fixture(scope="module")
def folder(make, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud") / "model"
    make(epochs=3, batch_size=64, positive_label="fraud").fit(*reports(3000, 0)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("settings", [{}, {"class_balance": 1}, {"rare_label_rows": 1000}])
def test_probabilities_add_up_to_counts(make, settings):
    classifier, (texts, labels) = make(epochs=3, batch_size=64, **settings).fit(*reports(3000, 0)), reports(6000, 1)
    probabilities = classifier.predict_proba(texts)
    assert probabilities[:, 1].sum() == pytest.approx(labels.count("fraud"), rel=0.25)
    assert (classifier.predict(texts) == classifier.classes_[probabilities.argmax(1)]).all()


@pytest.mark.parametrize(
    ("target", "measure"), [("target_precision", precision_score), ("target_recall", recall_score)]
)
def test_a_target_for_the_positive_label_holds_on_new_rows(folder, target, measure):
    classifier, (texts, labels) = TextClassifier.from_pretrained(folder), reports(8000, 1)
    before = measure(labels, classifier.predict(texts), pos_label="fraud")
    classifier.calibrate(*reports(6000, 2), **{target: 0.95})
    assert before < 0.9 < measure(labels, classifier.predict(texts), pos_label="fraud")


def test_evaluate_reports_on_the_positive_label(folder):
    classifier, (texts, labels) = TextClassifier.from_pretrained(folder), reports(2000, 1)
    scores, predicted = classifier.evaluate(texts, labels), classifier.predict(texts)
    assert [scores["precision"], scores["recall"], scores["average_precision"]] == pytest.approx(
        [
            precision_score(labels, predicted, pos_label="fraud"),
            recall_score(labels, predicted, pos_label="fraud"),
            average_precision_score(labels, classifier.predict_proba(texts)[:, 1], pos_label="fraud"),
        ]
    )


def test_a_target_out_of_reach_is_reported(folder, caplog):
    TextClassifier.from_pretrained(folder).calibrate(*reports(2000, 2, in_fraud=0.1), target_precision=0.9)
    assert "90.0% precision for 'fraud' cannot be reached" in caplog.text


def test_a_target_for_all_answers_also_holds_for_a_rare_label(make):
    classifier = make(epochs=3, batch_size=64).fit(*reports(3000, 0))
    classifier.calibrate(*reports(6000, 2), target_precision=0.95)
    texts, labels = reports(8000, 1)
    answers = zip(classifier.classify(texts), labels, strict=True)
    assert np.mean([label == "fraud" for one, label in answers if one.label == "fraud" and not one.abstained]) > 0.9


def test_every_interface_applies_a_threshold_and_the_weights_stay(folder, run, tmp_path):
    (texts, labels), out = reports(3000, 2), tmp_path / "tuned"
    rows = toy.write_csv(tmp_path / "rows.csv", text=texts, label=labels)
    assert run("calibrate", folder, rows, "--target-recall", 0.95, "--out", out)[0] == 0
    assert (out / "model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()
    classifier, texts = TextClassifier.from_pretrained(out), texts[:200]
    expected = classifier.predict(texts).tolist()
    assert expected.count("fraud") > (classifier.predict_proba(texts)[:, 1] > 0.5).sum() + 3
    assert [one.label for one in classifier.classify(texts)] == expected
    answers = pipeline("label-embedding", model=str(out), trust_remote_code=True)(texts, batch_size=64)
    assert [one["label"] for one in answers] == expected
    run("predict", out, rows, "--out", tmp_path / "answers.jsonl")
    lines = (tmp_path / "answers.jsonl").read_text().splitlines()[:200]
    assert [json.loads(line)["prediction"] for line in lines] == expected
    run("export", out, "--onnx", tmp_path / "model.onnx")
    inputs = dict(classifier.tokenizer(texts, padding=True, return_tensors="np"))
    chosen = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["chosen"], inputs)[0]
    assert classifier.classes_[chosen.argmax(1)].tolist() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"positive_label": "spam"}, "the labels are 'fine', 'fraud'"),
        ({"target_precision": 0.9, "target_recall": 0.9}, "without target_precision"),
        ({"target_precision": 90}, "target_precision cannot be 90"),
    ],
)
def test_impossible_targets_are_refused(folder, given, message):
    with pytest.raises(InputError, match=message):
        TextClassifier.from_pretrained(folder).calibrate(*reports(100, 2), **given)


def test_no_tags_is_an_answer(trained):
    answers = TextClassifier.from_pretrained(trained(tags=True)).classify(["hello thanks again today", ""])
    assert [(one.labels, one.abstained) for one in answers] == [([], False), ([], True)]


def test_small_data_is_cross_validated_and_then_trained_whole(make):
    config = make(cross_validate=None, target_precision=0.9).fit(*toy.tickets(30)).model.config
    assert config.provenance["training_rows"] == 30
    assert config.provenance["scores"]["source"].startswith("30 cross-validated rows")
    assert config.decision(0).temperature != 1
    assert config.decision(0).min_score > 0


def test_cross_validated_scores_are_not_from_trained_rows(make):
    texts, labels = toy.tickets(60)
    random.Random(0).shuffle(labels)
    classifier = make(cross_validate=None, epochs=20).fit(texts, labels)
    assert classifier.model.config.provenance["scores"]["accuracy"] < 0.6 < 0.9 < classifier.score(texts, labels)
    assert classifier.predict_proba(toy.tickets(60, 1)[0]).max(1).mean() < 0.6


def test_heavier_rows_win_and_weightless_ones_are_not_learned(make):
    texts, labels = toy.tickets(90)
    texts, labels = [*texts, *["urgent"] * 60], [*labels, *["tech"] * 20, *["billing"] * 20, *["stray"] * 20]
    for tech, billing, expected in ((5, 1, "tech"), (1, 5, "billing")):
        classifier = make().fit(texts, labels, sample_weight=[1] * 90 + [tech] * 20 + [billing] * 20 + [0] * 20)
        assert classifier.predict("urgent").tolist() == [expected]
        assert "stray" not in classifier.classes_
    with pytest.raises(InputError, match="row 0: sample_weight is -1"):
        make().fit(texts, labels, sample_weight=[-1] * 150)


def test_spellings_are_one_label_unless_kept(encoder, run, tmp_path):
    texts, labels = toy.tickets(60)
    labels[0], labels[1] = "TECH", "billing."
    rows = toy.write_csv(tmp_path / "rows.csv", text=texts, label=labels)
    for flags, count in (([], 3), (["--keep-label-spellings"], 5)):
        assert run("train", rows, "--out", tmp_path / str(count), *toy.flags(encoder), *flags)[0] == 0
        scores = json.loads(run("evaluate", tmp_path / str(count), rows, "--json")[1])
        assert len(scores["tasks"]["label"]["labels"]) == count


@pytest.mark.parametrize("tags", [False, True])
def test_an_unseen_label_is_counted_as_missed(encoder, run, tmp_path, tags):
    (texts, labels), (others, gold) = (
        toy.tagged(count, count) if tags else toy.tickets(count, count) for count in (150, 40)
    )
    gold[0] = ["customs"] if tags else "customs"
    rows, more = (
        toy.write_csv(tmp_path / "a.csv", text=texts, label=labels),
        toy.write_csv(tmp_path / "b.csv", text=others, label=gold),
    )
    assert run("train", rows, "--validation", more, "--out", tmp_path / "model", *toy.flags(encoder))[0] == 0
    code, printed, _ = run("evaluate", tmp_path / "model", more, "--json", "--report", tmp_path / "report.html")
    stored = TextClassifier.from_pretrained(tmp_path / "model").model.config.provenance["scores"]
    for scores in (json.loads(printed), stored):
        assert (code, scores["tasks"]["label"]["labels"]["customs"]["recall"]) == (0, 0)
        assert 0.7 < scores["accuracy"] <= 39 / 40


def test_kept_spellings_stay_apart_in_evaluation(make):
    texts, labels = toy.tickets(60)
    classifier = make(epochs=1, keep_label_spellings=True).fit(texts, labels)
    assert classifier.evaluate(texts, ["TECH", *labels[1:]])["tasks"]["label"]["labels"]["TECH"]["recall"] == 0


@pytest.mark.parametrize(("values", "described"), [([False, True], "true"), ([0, 1], "1.0")])
def test_a_description_spelled_unlike_its_label_leaves_the_labels_distinct(make, values, described):
    classifier = make(epochs=1).fit(toy.tickets(30)[0], values * 15, descriptions={described: "a bug"})
    assert classifier.classes_.tolist() == [str(values[0]), described]


def test_parents_follow_the_spelling_of_their_labels(make):
    texts, labels = toy.tickets(30)
    classifier = make(epochs=1).fit(texts, ["Tech", *labels[1:]], parents={"Billing": "orders", "Tech": "tech"})
    assert classifier.model.config.label_set.tasks[0].parents == {"billing": "orders"}


def test_rows_of_unseen_labels_do_not_count_toward_a_calibration(trained):
    texts, labels = toy.tickets(22)
    with pytest.raises(InputError, match="known labels, but 'label' has 17"):
        TextClassifier.from_pretrained(trained()).calibrate(texts, ["customs"] * 5 + labels[5:])


def test_a_new_positive_label_replaces_that_of_another_task(make):
    texts, columns = toy.three_tasks(120)
    classifier = make(epochs=1, positive_label="high").fit(texts, columns)
    classifier.calibrate(texts, {"tags": columns["tags"]}, positive_label="now")
    assert [classifier.model.config.decision(task).positive_label for task in range(3)] == [None, None, "now"]
