"""The systems that this project is measured against, each behind `fit` and `predict`.

A peer with `candidates` gets the one that scores best on a tenth of the training rows.
"""

import os
import random
import tempfile
from pathlib import Path
from typing import Any, ClassVar

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DISTILLED = Path("runs/model2vec-table")


class FastText:
    candidates: ClassVar = [
        {"wordNgrams": words, "epoch": epochs, "lr": rate, "minn": shortest, "maxn": longest}
        for words in (1, 2)
        for epochs, rate, shortest, longest in ((5, 0.5, 0, 0), (25, 0.5, 0, 0), (50, 1.0, 0, 0), (25, 1.0, 3, 5))
    ]

    def __init__(self, seed: int, **settings: Any) -> None:
        import fasttext

        self.train = fasttext.train_supervised
        self.settings = {"dim": 50, "bucket": 500_000, "thread": os.cpu_count(), "seed": seed, "verbose": 0} | settings

    @staticmethod
    def _lines(texts: list[str]) -> list[str]:
        """Lower case with punctuation set apart, as its tutorial advises; on one joined string, which is quickest."""
        joined = "\0".join(texts).lower().replace("\n", " ")
        for mark in ".!?,'/()":
            joined = joined.replace(mark, f" {mark} ")
        return joined.split("\0")

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        names = sorted(set(labels))
        self.names, codes = (
            {f"__label__{code}": name for code, name in enumerate(names)},
            dict(zip(names, range(len(names)), strict=True)),
        )
        lines = [f"__label__{codes[label]} {line}\n" for label, line in zip(labels, self._lines(texts), strict=True)]
        random.Random(0).shuffle(lines)  # it reads its file in order, and loses points on one sorted by label
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.writelines(lines)
            file.flush()
            self.model = self.train(file.name, **self.settings)

    def predict(self, texts: list[str]) -> list[Any]:
        return [self.names[best[0]] for best in self.model.predict(self._lines(texts))[0]]


class Model2Vec:
    """On a table distilled from the encoder that `fast` starts from. Distilling is not charged to its fit."""

    candidates: ClassVar = [{"token_dropout": 0.0}, {"token_dropout": 0.2}]

    def __init__(self, seed: int, **settings: Any) -> None:
        from model2vec.distill import distill
        from model2vec.train import StaticModelForClassification

        if not DISTILLED.exists():
            distill(SENTENCE_ENCODER).save_pretrained(DISTILLED)
        self.model = StaticModelForClassification.from_pretrained(str(DISTILLED))
        self.settings = {"random_seed": seed} | settings

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        self.pipeline = self.model.fit(texts, labels, **self.settings).to_pipeline()

    def save(self, folder: str) -> None:
        self.pipeline.save_pretrained(folder)

    def predict(self, texts: list[str]) -> Any:
        return self.pipeline.predict(texts)


class Svm:
    """TF-IDF with a linear SVM."""

    candidates: ClassVar = [
        {"word_pairs": pairs, "characters": characters, "cost": cost}
        for pairs, characters in ((False, False), (True, False), (True, True))
        for cost in (0.3, 1.0)
    ]

    def __init__(self, seed: int, word_pairs: bool = True, characters: bool = True, cost: float = 1.0) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.pipeline import make_union
        from sklearn.svm import LinearSVC

        words = TfidfVectorizer(ngram_range=(1, 2 if word_pairs else 1), sublinear_tf=True)
        pieces = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True, min_df=2)
        self.features, self.svm = (
            make_union(words, pieces) if characters else words,
            LinearSVC(C=cost, random_state=seed),
        )

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.preprocessing import MultiLabelBinarizer

        self.tags = MultiLabelBinarizer() if isinstance(labels[0], list) else None
        if self.tags:
            self.svm, labels = (
                OneVsRestClassifier(self.svm.set_params(class_weight="balanced")),
                self.tags.fit_transform(labels),
            )
        self.svm.fit(self.features.fit_transform(texts), labels)

    def predict(self, texts: list[str]) -> Any:
        predicted = self.svm.predict(self.features.transform(texts))
        return [list(tags) for tags in self.tags.inverse_transform(predicted)] if self.tags else predicted


class SetFit:
    """SetFit by its paper's recipe: 20 pair iterations, one epoch, batch 16, a logistic head."""

    ITERATIONS, BATCH = 20, 16

    def __init__(self, seed: int, max_steps: int = -1) -> None:
        from setfit import SetFitModel

        self.options = {"seed": seed, "max_steps": max_steps, "num_epochs": 1, "save_strategy": "no"}
        self.model = SetFitModel.from_pretrained(SENTENCE_ENCODER)

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        from datasets import Dataset
        from setfit import Trainer, TrainingArguments

        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(folder, batch_size=self.BATCH, num_iterations=self.ITERATIONS, **self.options)
            Trainer(self.model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()

    def predict(self, texts: list[str]) -> list[Any]:
        return list(self.model.predict(texts))
