import numpy as np
import pytest
import torch

from hf_labelemb import Label, Task, TextClassifier
from hf_labelemb.data.examples import Examples
from hf_labelemb.evaluation.assess import TaskEvaluation
from hf_labelemb.evaluation.report import Findings, seems_trained_on
from hf_labelemb.evaluation.report_map import map_of
from hf_labelemb.models.decisions import BatchPredictions
from tests import toy
from tests.browser import open_page

MARKUP = "</title><img src=x onerror=alert(1)>"


def findings(probabilities, targets, abstained=(), multi_label=False, known=3):
    task, probabilities = Task("label", tuple(map(Label, "abc")), multi_label), torch.tensor(probabilities)
    rows = torch.arange(len(targets))
    tags = probabilities >= 0.5 if multi_label else None
    predictions = BatchPredictions(task, probabilities, tags, torch.isin(rows, torch.tensor(abstained)))
    evaluation = TaskEvaluation(task, rows + 1, torch.tensor(targets), None, predictions, torch.ones(3))
    return Findings(evaluation, Examples(["not labelled", *(f"text {row}" for row in rows.tolist())], {}), known)


def test_findings_for_one_label_per_row():
    probabilities = [[0.98, 0.01, 0.01], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8], [0.3, 0.6, 0.1], [0.5, 0.2, 0.3]]
    found = findings(probabilities, [0, 0, 2, 0, 2], abstained=[4])
    pairs = [(pair["given"], pair["predicted"], pair["count"], pair["share"]) for pair in found.confusions()]
    assert pairs == [("a", "b", 2, 2 / 3), ("c", "a", 1, 1 / 2)]
    assert [(row.text, row.place, row.given, row.predicted) for row in found.suspects()] == [
        ("text 1", "row 2", ["a"], ["b"])
    ]
    curve = found.curve()
    np.testing.assert_allclose(curve["points"], [(0.2, 1), (0.4, 1 / 2), (0.6, 2 / 3), (0.8, 1 / 2), (1, 2 / 5)])
    assert curve["own"] == (0.8, 0.5)
    assert curve["targets"][0.9] == pytest.approx((0.2, 0.98))
    assert [one["right"] for one in found.bins()] == [0, 0, 1, 0, 1]


def test_findings_for_tags():
    found = findings([[0.9, 0.8, 0.1], [0.6, 0.02, 0.3]], [[True, False, True], [True, True, False]], multi_label=True)
    assert [(pair["given"], pair["predicted"]) for pair in found.confusions()] == [("c", "b")]
    assert [(row.text, round(row.score, 2)) for row in found.suspects()] == [("text 0", 0.8)]
    assert found.curve()["own"] == (2 / 4, 2 / 3)


def test_a_missed_tag_is_suspect_only_if_the_model_usually_finds_it():
    probabilities, gold = [[0.9, 0, 0]] * 9 + [[0, 0, 0]] * 2, [[True, False, False]] * 10 + [[False, True, False]]
    assert [(row.text, row.score) for row in findings(probabilities, gold, multi_label=True).suspects()] == [
        ("text 9", 0.9)
    ]


def test_a_label_that_the_model_has_never_seen_is_not_suspect():
    assert [row.given for row in findings([[0.9, 0.1, 0]] * 2, [1, 2], known=2).suspects()] == [["b"]]


@pytest.mark.parametrize(
    ("rows", "accuracy", "warns"),
    [(100, 1.0, True), (100, 0.46, False), (1, 0.46, True), (1, 0.3, False), (2, 0.8, False)],
)
def test_training_rows_are_told_by_their_counts_or_by_a_score_that_is_too_good(rows, accuracy, warns):
    metrics = {"accuracy": accuracy, "rows": 3 * rows, "labels": {name: {"rows": rows} for name in "abc"}}
    assert seems_trained_on(findings([[1.0, 0, 0]], [0]).evaluation, metrics, {"accuracy": 0.43, "rows": 90}) == warns


def test_the_page_warns_of_training_rows_counts_all_suspects_and_hides_the_folder(run, trained, tmp_path):
    def page_for(texts, labels):
        data = toy.write_csv(tmp_path / "rows.csv", text=texts, label=labels)
        assert run("evaluate", trained(), data, "--report", tmp_path / "report.html")[0] == 0
        return (tmp_path / "report.html").read_text()

    assert "that the model was trained on" in page_for(*toy.tickets())
    page = page_for(["refund invoice charge payment"] * 26, ["tech"] * 25 + ["unseen"])
    assert all(words in page for words in ("on 25 rows", "the 20 surest", "The next 5", ">rows.csv, row 2<"))
    assert not any(words in page for words in ("was trained on", str(tmp_path.parent)))


def test_no_threshold_parts_equal_scores():
    assert findings([[0.8, 0.1, 0.1]] * 2, [0, 1]).curve()["targets"][0.9] is None


def test_on_the_map_each_label_lies_among_its_own_texts():
    gold = np.eye(4, dtype=bool)[np.arange(120) % 4]
    texts = np.pad(gold, ((0, 0), (0, 4))) + np.random.default_rng(0).normal(0, 0.1, (120, 8))
    groups = map_of(texts, np.eye(4, 8) + 2 * np.eye(8)[7], gold, list("abcd")).groups
    centres = np.array([np.mean(group.texts, 0)[1:] for group in groups])
    assert [np.linalg.norm(centres - group.at, axis=1).argmin() for group in groups] == [0, 1, 2, 3]


def test_every_architecture_reports_even_on_one_row(run, trained, architecture, tmp_path):
    data = toy.write_csv(tmp_path / "one.csv", text=["refund invoice"], label=["billing"])
    assert run("evaluate", trained(architecture), data, "--report", tmp_path / "new" / "report.html")[0] == 0
    page = (tmp_path / "new" / "report.html").read_text()
    assert page.count("<svg") == 3
    assert '"nan' not in page


def test_each_task_has_a_section(run, make, tmp_path):
    make().fit(*toy.three_tasks()).save_pretrained(tmp_path / "model")
    texts, columns = toy.three_tasks(20, seed=1)
    data = toy.write_csv(tmp_path / "rows.csv", text=texts, **columns)
    assert run("evaluate", tmp_path / "model", data, "--report", tmp_path / "report.html")[0] == 0
    assert (tmp_path / "report.html").read_text().count("<section") == 3


def test_the_report_never_replaces_the_data(run, trained, tmp_path):
    code, _, said = run("evaluate", trained(), tmp_path / "rows.csv", "--report", tmp_path / "rows.csv")
    assert code == 1
    assert "must end in .html" in said


@pytest.mark.slow
def test_in_a_browser_a_wrong_label_is_found_and_all_text_stays_text(run, trained, tmp_path):
    names = {"tech": MARKUP, "billing": "账单", "shipping": "shipping"}
    classifier = TextClassifier.from_pretrained(trained())
    classifier.rename_label("tech", MARKUP).rename_label("billing", "账单").save_pretrained(tmp_path / "model")
    texts, labels = toy.tickets(30, seed=1)
    planted = "refund invoice charge payment price " * 3 + "<b>a</b>"
    data = toy.write_csv(tmp_path / "rows.csv", text=[*texts, planted], label=[*map(names.get, labels), MARKUP])
    assert run("evaluate", tmp_path / "model", data, "--report", tmp_path / "report.html")[0] == 0
    with open_page((tmp_path / "report.html").as_uri()) as page:
        assert page.locator("script, img, link, [src], .text b").count() == 0
        assert set(page.locator(".labels bdi").all_inner_texts()) == set(names.values())
        assert page.locator(".suspects .text").first.inner_text() == planted
        assert page.locator(".suspects .chip").all_inner_texts()[:2] == [MARKUP, "账单"]
        assert (page.locator(".map circle").count(), page.locator(".map .label").count()) == (31, 3)
        page.set_viewport_size({"width": 390, "height": 750})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator(".labels td").first.bounding_box()["width"] > 300
        page.emulate_media(media="print")
        assert page.locator(".scroll").evaluate("box => getComputedStyle(box).maxHeight") == "none"
