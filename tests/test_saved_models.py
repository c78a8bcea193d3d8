"""Models saved by earlier releases give the answers that they gave then. Their code and cards are left out."""

import json
from pathlib import Path

import pytest

from hf_labelemb import TextClassifier

TEXTS = ["my refund is late. help!", "urgent server crash . " * 30]
FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("saved/*/*/config.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_model_gives_its_answers(folder):
    classifier = TextClassifier.from_pretrained(folder)
    expected = json.loads((folder.parent / "answers.json").read_text())[folder.name]
    assert classifier.tasks_ == list(expected)
    for task, answers in expected.items():
        found = [
            [one.labels, pytest.approx(one.score, abs=1e-4), one.abstained] for one in classifier.classify(TEXTS, task)
        ]
        assert found == answers
