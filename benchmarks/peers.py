"""The systems that this project is measured against, each behind `fit` and `predict`."""

import tempfile
from typing import Any

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class SetFit:
    """SetFit by its paper's recipe: 20 pair iterations, one epoch, batch 16, a logistic head."""

    def __init__(self, seed: int) -> None:
        from setfit import SetFitModel

        self.seed = seed
        self.model = SetFitModel.from_pretrained(SENTENCE_ENCODER)

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        from datasets import Dataset
        from setfit import Trainer, TrainingArguments

        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder, batch_size=16, num_epochs=1, num_iterations=20, seed=self.seed, save_strategy="no"
            )
            Trainer(self.model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()

    def predict(self, texts: list[str]) -> list[Any]:
        return list(self.model.predict(texts))
