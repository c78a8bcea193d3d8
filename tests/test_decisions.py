"""Temperature, thresholds and metrics, against values worked out by hand or by scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from hf_labelemb import MultiLabelMetrics, SingleLabelMetrics
from hf_labelemb.training.calibrate import fit_abstain_threshold, fit_min_score, fit_temperature, fit_thresholds


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_temperature_undoes_overconfidence():
    logits = 2 * torch.randn(5000, 4)
    assert fit_temperature(3 * logits, logits.softmax(1).multinomial(1)[:, 0]) == pytest.approx(3, rel=0.06)
    assert fit_temperature(3 * logits, logits.sigmoid().bernoulli().bool()) == pytest.approx(3, rel=0.06)


def test_a_frequent_tag_gets_its_own_threshold_and_an_unseen_one_the_common_one():
    targets = torch.rand(2000, 5) < torch.tensor([0.3, 0.3, 0.3, 0.3, 0.0])
    cuts = torch.tensor([-2.0, -2.0, -2.0, 1.0, -9.0])
    logits = cuts + (2 * targets - 1) * (0.1 + 2 * torch.rand(targets.shape))
    assert fit_thresholds(logits, targets).logit().tolist() == pytest.approx([-2, -2, -2, 1, -2], abs=0.35)


def test_out_of_scope_texts_put_the_threshold_between_them_and_the_rest():
    assert fit_abstain_threshold(
        torch.tensor([0.8, 0.9]), torch.tensor([True, True]), torch.tensor([0.2, 0.4])
    ) == pytest.approx(0.6)


def test_the_score_for_a_precision():
    scores, correct = torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5]), torch.tensor([1, 1, 0, 1, 0])
    assert [fit_min_score(scores, correct, wanted) for wanted in (0.99, 0.75)] == pytest.approx([0.8, 0.6], abs=1e-4)
    assert fit_min_score(scores, 1 - correct, 0.9) > 1


def test_single_label_metrics():
    probabilities = [[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]]
    scores = SingleLabelMetrics(keep_in_memory=True).compute(predictions=probabilities, references=[0, 1, 1, 1])
    expected = {"accuracy": 0.75, "micro_f1": 0.75, "macro_f1": (2 / 3 + 4 / 5) / 2, "calibration_error": 0.35}
    assert scores == pytest.approx(expected)


def test_multi_label_metrics():
    random = np.random.default_rng(0)
    gold = random.random((200, 6)) < 0.3
    probabilities = ((gold + 2 * random.random(gold.shape)) / 3).astype("float32")
    scores = MultiLabelMetrics(keep_in_memory=True).compute(predictions=probabilities, references=gold.astype(int))
    chosen = probabilities >= 0.5
    expected = {
        "hamming_loss": metrics.hamming_loss(gold, chosen),
        "subset_accuracy": metrics.accuracy_score(gold, chosen),
        "precision_at_1": gold[np.arange(200), probabilities.argmax(1)].mean(),
        **{f"{mean}_f1": metrics.f1_score(gold, chosen, average=mean) for mean in ("micro", "macro")},
        **{f"{mean}_auc": metrics.roc_auc_score(gold, probabilities, average=mean) for mean in ("micro", "macro")},
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
