"""Side by side with the peers: accuracy and speed in one run, on an idle machine."""

from functools import partial
from pathlib import Path

import numpy as np
from transformers import pipeline

from benchmarks.corpora import Corpus, Row, few_shot, labels_of, texts_of
from benchmarks.harness import measure_ours, measure_peer
from benchmarks.measure import seconds
from benchmarks.ours import scores_on
from benchmarks.peers import SetFit
from hf_labelemb import Label, TextClassifier

SEEDS = (0, 1, 2)
INTENT_CORPORA = ("banking77", "clinc150")
SHOTS = 8
_SETFIT_STEPS = (10, 70)
NLI_MODEL = "facebook/bart-large-mnli"


def fast(data: Path) -> list[Row]:
    rows = []
    for corpus in ("ag_news", *INTENT_CORPORA):
        rows += [measure_peer(data, corpus, peer) for peer in ("fastText", "model2vec", "SVM")]
        rows.append(measure_ours(data, corpus, "fast"))
    return rows


def time_to_fasttext(data: Path) -> list[Row]:
    """The fewest epochs, with no rows held out, at which `fast` is as accurate as fastText at its best."""
    rows = []
    for name in ("ag_news", *INTENT_CORPORA):
        corpus, peer = Corpus.load(data, name), measure_peer(data, name, "fastText")
        for epochs in range(1, 6):
            model = TextClassifier("fast", settings={"epochs": epochs, "validation_share": 0})
            taken = seconds(partial(model.fit, texts_of(corpus.train), labels_of(corpus.train)))
            if (accuracy := scores_on(model, corpus.test)["accuracy"]) >= peer["accuracy"]:
                break
        theirs = {"fasttext_accuracy": peer["accuracy"], "fasttext_seconds": peer["fit_seconds"]}
        rows.append({"corpus": name, "epochs": epochs, "accuracy": accuracy, "seconds": taken, **theirs})
    return rows


def few_shot_pace(data: Path) -> list[Row]:
    """Ours beside SetFit in one run. SetFit's fit is extrapolated from two short ones, which part its fixed costs."""
    short, long = (measure_peer(data, "banking77", "SetFit", SHOTS, max_steps=steps) for steps in _SETFIT_STEPS)
    steps = len(Corpus.load(data, "banking77", SHOTS).train) * 2 * SetFit.ITERATIONS / SetFit.BATCH
    pace = (long["fit_seconds"] - short["fit_seconds"]) / (_SETFIT_STEPS[1] - _SETFIT_STEPS[0])
    theirs = long | {"fit_seconds": long["fit_seconds"] + pace * (steps - _SETFIT_STEPS[1]), "accuracy": None}
    return [theirs, measure_ours(data, "banking77", "accurate", 0, SHOTS)]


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
