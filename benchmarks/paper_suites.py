"""Does each paper's idea earn its place? Each is measured beside the same model without it."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.corpora import Corpus, Row, labels_of, read, texts_of
from benchmarks.measure import median_seconds
from benchmarks.ours import fitted, kept, scores_on
from benchmarks.peer_suites import SEEDS
from benchmarks.peers import Svm
from hf_labelemb import TextClassifier

HELD_OUT_DOMAIN = "kitchen_housewares"


def _step_milliseconds(model: TextClassifier, rows: list[Row]) -> float:
    """A forward and backward pass on 100 texts, the paper's batch."""
    tokens, network = model.predictor.tokenize(texts_of(rows[:100])), model.model.train()
    labels = torch.tensor([network.config.label2id[label] for label in labels_of(rows[:100])])
    for module in network.modules():
        module.sparse = True

    def step() -> None:
        network(tokens.ids, lengths=tokens.lengths, labels=labels).loss.backward()
        network.zero_grad()

    return 1000 * median_seconds(step, budget=0.5)


def leam_attention(data: Path) -> list[Row]:
    rows = []
    for name in ("banking77", "clinc150", "ag_news", "ohsumed"):
        corpus = Corpus.load(data, name)
        for system, attends in (("label attention", True), ("mean pooling", False)):
            models = [fitted(corpus.train, preset="fast", label_attention=attends, seed=seed) for seed in SEEDS]
            parameters = models[0].model.named_parameters()
            rows.append(
                {
                    "corpus": name,
                    "system": system,
                    "accuracy": statistics.mean(scores_on(model, corpus.test)["accuracy"] for model in models),
                    "parameters": sum(tensor.numel() for key, tensor in parameters if not key.startswith("encoder.")),
                    "step_milliseconds": _step_milliseconds(models[0], corpus.train),
                }
            )
    return rows


def _reviews(data: Path) -> tuple[list[Row], dict[str, list[Row]]]:
    train, test = ([row for row in read(data, "fdu_mtl", split) if row["task"] != "MR"] for split in ("train", "test"))
    return train, {task: _of(test, task) for task in sorted({row["task"] for row in test})}


def _of(rows: list[Row], task: str) -> list[Row]:
    return [row for row in rows if row["task"] == task]


def multi_task(data: Path) -> list[Row]:
    """The 15 review tasks. `unleaked_accuracy` leaves out test texts that stand among any task's training rows."""
    (train, tests), rows = _reviews(data), []
    seen = set(texts_of(train))

    def record(system: str, task: str, predicted: Any) -> None:
        right = np.array(predicted) == labels_of(tests[task])
        fresh = [text not in seen for text in texts_of(tests[task])]
        rows.append(
            {"system": system, "task": task, "accuracy": right.mean(), "unleaked_accuracy": right[fresh].mean()}
        )

    def svm(some: list[Row]) -> Svm:
        system = Svm(0, word_pairs=True, characters=False)
        system.fit(texts_of(some), labels_of(some))
        return system

    untasked = [{"text": row["text"], "label": row["label"]} for row in train]
    pooled: dict[str, Any] = {
        "SVM pooled": svm(train),
        "LEAM fast pooled": kept("reviews-leam-pooled", untasked, preset="fast"),
    }
    joint = {
        "MT-HIA": kept("reviews-mthia", train, architecture="mthia"),
        "MT-HIA, no inter-attention": kept("reviews-mthia-plain", train, architecture="mthia", inter_attention=False),
        "LEAM fast": kept("reviews-leam", train, preset="fast"),
    }
    for task, test in tests.items():
        texts = texts_of(test)
        record("SVM per task", task, svm(_of(train, task)).predict(texts))
        for system, one in pooled.items():
            record(system, task, one.predict(texts))
        record("MT-HIA single-task", task, fitted(_of(train, task), architecture="mthia").predict(texts))
        for system, model in joint.items():
            record(system, task, model.predict(texts, task=task))
    return rows


def mtle_updates(data: Path) -> list[Row]:
    """MTLE under `fast` meets a fifteenth review domain in each of the paper's three ways."""
    train, tests = _reviews(data)
    new, others = _of(train, HELD_OUT_DOMAIN), [row for row in train if row["task"] != HELD_OUT_DOMAIN]

    def row(update: str, model: TextClassifier) -> Row:
        accuracy = {
            task: np.mean(model.predict(texts_of(test), task=task) == labels_of(test)) for task, test in tests.items()
        }
        return {
            "update": update,
            "new_task": accuracy.pop(HELD_OUT_DOMAIN),
            "other_tasks": np.mean([*accuracy.values()]),
        }

    def base() -> TextClassifier:
        return kept("reviews-mtle-14", others, preset="fast", architecture="mtle")

    return [
        row("zero", base().add_labels(sorted(set(labels_of(new))), task=HELD_OUT_DOMAIN)),
        row("hot", base().update(texts_of(new), labels_of(new), tasks=HELD_OUT_DOMAIN)),
        row("cold", kept("reviews-mtle-15", train, preset="fast", architecture="mtle")),
    ]
