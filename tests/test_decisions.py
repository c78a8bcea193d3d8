"""Temperature, thresholds and metrics, against values worked out by hand or by scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from hf_labelemb import MultiLabelMetrics, SingleLabelMetrics
from hf_labelemb.training.thresholds import fit_abstain_threshold, fit_calibration, fit_cut, fit_thresholds


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_temperature_undoes_overconfidence():
    logits = 2 * torch.randn(5000, 4)
    for targets in (logits.softmax(1).multinomial(1)[:, 0], logits.sigmoid().bernoulli().bool()):
        temperature, offsets = fit_calibration(3 * logits, targets)
        assert (temperature, offsets.tolist()) == (pytest.approx(3, rel=0.06), [0])


def test_offsets_take_out_a_prior_that_favours_rare_labels():
    counts = torch.tensor([5000.0, 500, 50, 50])
    honest = 2 * torch.randn(20_000, 4) + counts.log()
    targets = honest.softmax(1).multinomial(1)[:, 0]
    temperature, offsets = fit_calibration(honest - counts.log(), targets, counts)
    masses = ((honest - counts.log()) / temperature + offsets).softmax(1).sum(0)
    assert masses.tolist() == pytest.approx(torch.bincount(targets).tolist(), rel=0.05)


def test_a_frequent_tag_gets_its_own_threshold_and_an_unseen_one_the_common_one():
    targets = torch.rand(2000, 5) < torch.tensor([0.3, 0.3, 0.3, 0.3, 0.0])
    cuts = torch.tensor([-2.0, -2.0, -2.0, 1.0, -9.0])
    logits = cuts + (2 * targets - 1) * (0.1 + 2 * torch.rand(targets.shape))
    assert fit_thresholds(logits, targets).logit().tolist() == pytest.approx([-2, -2, -2, 1, -2], abs=0.35)


def test_out_of_scope_texts_put_the_threshold_between_them_and_the_rest():
    assert fit_abstain_threshold(
        torch.tensor([0.8, 0.9]), torch.tensor([True, True]), torch.tensor([0.2, 0.4])
    ) == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"precision": 0.9}, (0.81, 19 / 20, 19 / 25, True)),  # one row more would be 19 of 21 + 1
        ({"precision": 0.99}, (0.82, 1, 19 / 25, False)),  # 19 right answers cannot show 99%
        ({"recall": 0.9}, (0.66, 24 / 35, 24 / 25, True)),
        ({"recall": 0.99}, (0.65, 25 / 36, 1, False)),
    ],
)
def test_the_threshold_for_a_target(target, expected):
    is_hit = torch.tensor([1] * 19 + [0] * 11 + [1] * 6 + [0] * 14).bool()
    cut = fit_cut(1 - torch.arange(50) / 100, is_hit, **target)
    assert tuple(vars(cut).values()) == pytest.approx(expected, abs=1e-4)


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
