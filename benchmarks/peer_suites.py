"""Side by side with the peers: accuracy and speed in one run, on an idle machine."""

import os
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from transformers import pipeline

from benchmarks.corpora import Corpus, Row, few_shot, labels_of, texts_of
from benchmarks.harness import measure_ours, measure_peer, peer_job, peer_search, remembered
from benchmarks.measure import seconds
from benchmarks.ours import fitted, scores_on
from benchmarks.peers import FastText, SetFit
from hf_labelemb import Label, TextClassifier

SEEDS = (0, 1, 2)
_PEER_SEEDS = range(int(os.environ.get("BENCHMARK_RUNS", len(SEEDS))))
INTENT_CORPORA = ("banking77", "clinc150")
PEER_CORPORA = ("ag_news", *INTENT_CORPORA)
FEW_SHOT_CORPORA, SHOTS = ("banking77_fewshot", "clinc150_fewshot"), 5
_SETFIT_STEPS = (10, 70)
_MOST_EPOCHS = 5
NLI_MODEL = "facebook/bart-large-mnli"


def fast(data: Path) -> list[Row]:
    """The systems take turns in each run, so that a ratio compares timings of the same minutes."""
    rows = []
    for corpus, seed in product(PEER_CORPORA, _PEER_SEEDS):
        rows += [measure_peer(data, corpus, peer, seed=seed) for peer in ("fastText", "model2vec", "SVM")]
        # Its most accurate settings may be slow ones, which would flatter our ratios.
        quick = measure_peer(data, corpus, "fastText", None, seed, **FastText.candidates[0])
        rows += [quick | {"system": "fastText, word pairs"}, measure_ours(data, corpus, "fast", seed)]
    return rows


def _brief_fit(train: list[Row], test: list[Row], epochs: int, seed: int = 0) -> Row:
    model = TextClassifier("fast", seed=seed, settings={"epochs": epochs, "validation_share": 0})
    taken = seconds(partial(model.fit, texts_of(train), labels_of(train)))
    return {"epochs": epochs, "accuracy": scores_on(model, test)["accuracy"], "seconds": taken}


def time_to_fasttext(data: Path) -> list[Row]:
    """`fast` for the fewest epochs that match fastText on the rows on which fastText's settings were chosen."""
    rows = []
    for name in PEER_CORPORA:
        corpus, bar = Corpus.load(data, name), peer_search(data, name, "fastText")["validation_accuracy"]
        enough = (count for count in range(1, _MOST_EPOCHS) if _brief_fit(*corpus.held_out(), count)["accuracy"] >= bar)
        epochs = next(enough, _MOST_EPOCHS)
        for seed in _PEER_SEEDS:
            peer = measure_peer(data, name, "fastText", seed=seed)
            theirs = {"fasttext_accuracy": peer["accuracy"], "fasttext_seconds": peer["fit_seconds"]}
            rows.append({"corpus": name, "seed": seed, **_brief_fit(corpus.train, corpus.test, epochs, seed), **theirs})
    return rows


def few_shot_pace(data: Path) -> list[Row]:
    """Ours beside SetFit in each run. SetFit's fit is extrapolated from two short ones, which part its fixed costs."""
    corpus, rows = FEW_SHOT_CORPORA[0], []
    steps = len(Corpus.load(data, corpus, SHOTS).train) * 2 * SetFit.ITERATIONS / SetFit.BATCH
    for seed in _PEER_SEEDS:
        short, long = (measure_peer(data, corpus, "SetFit", SHOTS, seed, max_steps=count) for count in _SETFIT_STEPS)
        pace = (long["fit_seconds"] - short["fit_seconds"]) / (_SETFIT_STEPS[1] - _SETFIT_STEPS[0])
        theirs = long | {"fit_seconds": long["fit_seconds"] + pace * (steps - _SETFIT_STEPS[1]), "accuracy": None}
        rows += [theirs, measure_ours(data, corpus, "accurate", seed, SHOTS)]
    return rows


@remembered
def setfit_on_few(data: Path, corpus: str, seed: int, label_names: bool) -> Row:
    scores = peer_job(
        data, corpus, "SetFit", shots=SHOTS, seed=seed, options={"label_names": label_names}, score_only=True
    )
    return {"corpus": corpus, "system": "SetFit" + ", with label names" * label_names, "seed": seed, **scores}


@remembered
def ours_on_few(data: Path, corpus: str, preset: str, seed: int) -> Row:
    rows = Corpus.load(data, corpus, SHOTS)
    accuracy = scores_on(fitted(rows.train, preset=preset, seed=seed), rows.test)["accuracy"]
    return {"corpus": corpus, "system": preset, "seed": seed, "accuracy": accuracy}


def few_shot_setfit(data: Path) -> list[Row]:
    """Apart from `few_shot_ours`, because each run takes about ten minutes of a core."""
    return [
        setfit_on_few(data, corpus, seed, names)
        for corpus, names, seed in product(FEW_SHOT_CORPORA, (False, True), _PEER_SEEDS)
    ]


def few_shot_ours(data: Path) -> list[Row]:
    return [ours_on_few(data, corpus, "accurate", seed) for corpus, seed in product(FEW_SHOT_CORPORA, SEEDS)]


def eight_rows(data: Path) -> list[Row]:
    """One random sample of eight rows a label of Banking77."""
    theirs = peer_job(data, "banking77", "SetFit", shots=8, score_only=True)
    ours = measure_ours(data, "banking77", "accurate", 0, 8)
    return [{"system": "SetFit", **theirs}, {"system": "accurate", "accuracy": ours["accuracy"]}]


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
