"""Side by side with the peers: accuracy and speed in one run, on an idle machine."""

from pathlib import Path

import numpy as np
from transformers import pipeline

from benchmarks.corpora import Corpus, Row, few_shot, labels_of, texts_of
from benchmarks.harness import measure_ours, measure_peer
from benchmarks.measure import seconds
from hf_labelemb import Label, TextClassifier

SEEDS = (0, 1, 2)
INTENT_CORPORA = ("banking77", "clinc150")
SHOTS = 8
NLI_MODEL = "facebook/bart-large-mnli"


def fast(data: Path) -> list[Row]:
    rows = []
    for corpus in ("ag_news", *INTENT_CORPORA):
        rows += [measure_peer(data, corpus, peer) for peer in ("fastText", "model2vec", "SVM")]
        rows += [measure_ours(data, corpus, "fast", seed) for seed in SEEDS]
    return rows


def few_shot_setfit(data: Path) -> list[Row]:
    """Apart from `few_shot_ours` because its one run takes over twenty minutes."""
    return [measure_peer(data, "banking77", "SetFit", SHOTS)]


def few_shot_ours(data: Path) -> list[Row]:
    return [measure_ours(data, corpus, "accurate", seed, SHOTS) for corpus in INTENT_CORPORA for seed in SEEDS]


def zero_shot(data: Path) -> list[Row]:
    def measured(corpus: str, test: list[Row], system: str, predict: object) -> Row:
        predicted: list[str] = []
        taken = seconds(lambda: predicted.extend(predict(texts_of(test))))  # type: ignore[operator]
        accuracy = float(np.mean(np.array(predicted) == labels_of(test)))
        return {
            "corpus": corpus,
            "texts": len(test),
            "system": system,
            "accuracy": accuracy,
            "texts_per_second": len(test) / taken,
        }

    tests = {corpus: Corpus.load(data, corpus).test for corpus in (*INTENT_CORPORA, "ag_news")}
    news = tests["ag_news"] = few_shot(tests["ag_news"], 50, seed=0)
    rows = [
        measured(corpus, test, "zero_shot", TextClassifier.zero_shot(sorted(set(labels_of(test)))).predict)
        for corpus, test in tests.items()
    ]
    nli, names = (
        pipeline("zero-shot-classification", NLI_MODEL),
        {Label(name).meaning: name for name in labels_of(news)},
    )
    return [
        *rows,
        measured(
            "ag_news",
            news,
            NLI_MODEL,
            lambda texts: [names[one["labels"][0]] for one in nli(texts, list(names), batch_size=4)],
        ),
    ]
