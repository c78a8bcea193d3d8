"""This project as a benchmark system."""

import hf_labelemb.training.fit  # noqa: F401  # as for the peers, imports are not charged to the fit
from hf_labelemb import TextClassifier


def classifier(seed: int, preset: str) -> TextClassifier:
    return TextClassifier(preset, seed=seed)
