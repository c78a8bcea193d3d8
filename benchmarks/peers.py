"""The systems that this project is measured against, each behind `fit` and `predict`.

A peer's `candidates` and `choices` are what `measure.best_settings` tries.
"""

import os
import random
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_PAIR_JOINT = " ¶ "  # as in the package, which the peers' environment lacks
DISTILLED = Path("runs/model2vec-full-table")


@contextmanager
def _native_stderr() -> Iterator[Path]:
    """A file that takes what compiled code prints."""
    saved = os.dup(2)
    with tempfile.NamedTemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield Path(log.name)
        finally:
            os.dup2(saved, 2)
            os.close(saved)


class FastText:
    """Its autotune's best settings compete with two good ones, as a short autotune can miss them."""

    AUTOTUNE_SECONDS = 300  # its default
    candidates: ClassVar = [
        {"wordNgrams": 2, "epoch": 25, "lr": 0.5},
        {"wordNgrams": 2, "epoch": 25, "lr": 1.0, "minn": 3, "maxn": 5},
    ]
    # Autotune is kept from `dim`: with it, it samples tables of many gigabytes, and then has time for few trials.
    choices: ClassVar = {"dim": (100,)}

    def __init__(self, seed: int, **settings: Any) -> None:
        import fasttext

        self.train = fasttext.train_supervised
        threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
        self.settings = {"dim": 50, "bucket": 500_000, "thread": threads, "seed": seed, "verbose": 0} | settings

    @staticmethod
    def _lines(texts: list[str]) -> list[str]:
        """Lower case with punctuation set apart, as its tutorial advises; on one joined string, which is quickest."""
        joined = "\0".join(texts).lower().replace("\n", " ")
        for mark in ".!?,'/()":
            joined = joined.replace(mark, f" {mark} ")
        return joined.split("\0")

    @contextmanager
    def _file(self, texts: list[str], labels: list[Any]) -> Iterator[str]:
        codes = {name: code for code, name in self.names.items()}
        lines = [f"{codes[label]} {line}\n" for label, line in zip(labels, self._lines(texts), strict=True)]
        random.Random(0).shuffle(lines)  # it reads its file in order, and loses points on one sorted by label
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.writelines(lines)
            file.flush()
            yield file.name

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        self.names = {f"__label__{code}": name for code, name in enumerate(sorted(set(labels)))}
        with self._file(texts, labels) as path:
            self.model = self.train(path, **self.settings)

    def autotune(self, train: tuple[list, list], held_out: tuple[list, list]) -> tuple[dict[str, Any], int]:
        """The settings that fastText's own search finds for texts and labels, and the trials that it finished."""
        self.names = {f"__label__{code}": name for code, name in enumerate(sorted({*train[1], *held_out[1]}))}
        if sys.platform == "linux":
            # Autotune never ends if its timer thread runs before the main one goes on. This policy prevents that.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with self._file(*train) as path, self._file(*held_out) as validation, _native_stderr() as log:
            search = {"autotuneValidationFile": validation, "autotuneDuration": self.AUTOTUNE_SECONDS, "verbose": 2}
            # It crashes if it is given a `bucket`.
            model = self.train(
                path, **{name: value for name, value in self.settings.items() if name != "bucket"} | search
            )
            started = int(re.findall(r"Trials:\s*(\d+)", log.read_text())[-1])
        found = {name: getattr(model, name) for name in ("wordNgrams", "epoch", "minn", "maxn", "bucket")}
        return found | {"lr": round(model.lr, 3)}, started - 1

    def predict(self, texts: list[str]) -> list[Any]:
        return [self.names[best[0]] for best in self.model.predict(self._lines(texts))[0]]


class Model2Vec:
    """On a table distilled from the encoder that `fast` starts from. Distilling is not charged to its fit."""

    candidates: ClassVar[list[dict[str, Any]]] = [{}]
    choices: ClassVar = {
        "token_dropout": (0.2,),
        "learning_rate": (3e-3, 1e-2),
        "n_layers": (0,),
        "batch_size": (256,),
        "dimensions": (384,),
    }

    def __init__(self, seed: int, dimensions: int = 256, n_layers: int = 1, **settings: Any) -> None:
        from model2vec import StaticModel
        from model2vec.distill import distill
        from model2vec.train import StaticModelForClassification

        if not DISTILLED.exists():
            distill(SENTENCE_ENCODER, pca_dims=384).save_pretrained(DISTILLED)
        # The first principal components of the full table are the table that it distills by default.
        table = StaticModel.from_pretrained(DISTILLED, dimensionality=dimensions if dimensions < 384 else None)
        self.model = StaticModelForClassification.from_static_model(model=table, n_layers=n_layers)
        self.settings = {"random_seed": seed} | settings

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        self.pipeline = self.model.fit(texts, labels, **self.settings).to_pipeline()

    def save(self, folder: str) -> None:
        self.pipeline.save_pretrained(folder)

    def predict(self, texts: list[str]) -> Any:
        return self.pipeline.predict(texts)


def _differing_words(pair: str) -> list[str]:
    first, _, second = (set(re.findall(r"\w+", text.lower())) for text in pair.partition(_PAIR_JOINT))
    return [*(f"first {word}" for word in first - second), *(f"second {word}" for word in second - first)]


class Svm:
    """TF-IDF with a linear SVM. Of a pair of texts, it also gets the words that only one of them has."""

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
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.pipeline import make_union
        from sklearn.preprocessing import MultiLabelBinarizer

        if all(_PAIR_JOINT in text for text in texts):
            self.features = make_union(self.features, TfidfVectorizer(analyzer=_differing_words))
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
    """SetFit by its paper's recipe: 20 pair iterations, one epoch, batch 16, a logistic head.

    With `label_names`, each label's name is one more training row, so that it is told all that our models are.
    It has no option for bf16 on a CPU, so it gets the autocast that `accurate` uses, in training and for batches.
    """

    ITERATIONS, BATCH = 20, 16

    def __init__(self, seed: int, max_steps: int = -1, label_names: bool = False) -> None:
        import torch
        from setfit import SetFitModel

        has_bf16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        self.autocast, self.label_names = partial(torch.autocast, "cpu", torch.bfloat16, has_bf16), label_names
        self.options = {"seed": seed, "max_steps": max_steps, "num_epochs": 1, "save_strategy": "no"}
        self.options["report_to"] = "none"
        self.model = SetFitModel.from_pretrained(SENTENCE_ENCODER)

    def fit(self, texts: list[str], labels: list[Any]) -> None:
        from datasets import Dataset
        from setfit import Trainer, TrainingArguments

        names = sorted(set(labels)) if self.label_names else []
        texts, labels = texts + [name.replace("_", " ") for name in names], labels + names
        # The cache would keep the first step's weights throughout.
        with tempfile.TemporaryDirectory() as folder, self.autocast(cache_enabled=False):
            arguments = TrainingArguments(folder, batch_size=self.BATCH, num_iterations=self.ITERATIONS, **self.options)
            Trainer(self.model, arguments, Dataset.from_dict({"text": texts, "label": labels})).train()

    def predict(self, texts: list[str]) -> list[Any]:
        with self.autocast() if len(texts) > 1 else nullcontext():
            return list(self.model.predict(texts))
