"""Accuracy, calibration, abstention, evidence and label edits, at default settings or on a larger encoder."""

import random
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.corpora import OUT_OF_SCOPE, Corpus, Row, few_shot, labels_of, read, texts_of
from benchmarks.harness import remembered
from benchmarks.measure import seconds
from benchmarks.ours import fitted, scores_on, with_defaults
from benchmarks.paper_data import load
from benchmarks.peer_suites import INTENT_CORPORA, SEEDS
from hf_labelemb import ARCHITECTURES, TextClassifier

ACCURATE_CORPORA = (*INTENT_CORPORA, "ag_news", "thucnews_titles", "sib200_ja", "reuters21578", "goemotions")
LARGER_ENCODER = "sentence-transformers/all-MiniLM-L12-v2"


def _in_threads(data: Path, model: TextClassifier, rows: list[Row]) -> Row:
    """Accuracy on some test texts alone, and after some 1,000 words of unrelated sentences."""
    sentences, chance = sorted({row["premise"] for row in read(data, "snli", "test")}), random.Random(0)
    test = chance.sample(rows, 200)
    threads = [" ".join([*chance.sample(sentences, 70), text]) for text in texts_of(test)]
    return {"alone": model.score(texts_of(test), labels_of(test)), "late": model.score(threads, labels_of(test))}


@remembered
def quality(data: Path, corpus: str, preset: str, seed: int) -> Row:
    model, test = with_defaults(data, corpus, preset, seed), Corpus.load(data, corpus).test
    row: Row = {"corpus": corpus, "system": preset, "seed": seed, **scores_on(model, test)}
    if out_of_scope_texts := [row for row in read(data, corpus, "test") if row.get("label") == OUT_OF_SCOPE]:
        row["out_of_scope_recall"] = float(
            np.mean([answer.abstained for answer in model.classify(texts_of(out_of_scope_texts))])
        )
        row["answered_rightly"] = row["coverage"] * row["answered_accuracy"]
    return row | (_in_threads(data, model, test) if corpus in INTENT_CORPORA else {})


def quality_fast(data: Path) -> list[Row]:
    return [quality(data, corpus, "fast", 0) for corpus in INTENT_CORPORA]


def quality_accurate(data: Path) -> list[Row]:
    return [quality(data, corpus, "accurate", 0) for corpus in ACCURATE_CORPORA]


@remembered
def on_encoder(data: Path, corpus: str, encoder: str) -> Row:
    split = load(data, corpus)
    model = fitted(split.train, split.validation, preset="accurate", encoder=encoder)
    return {"corpus": corpus, "encoder": encoder, "accuracy": scores_on(model, split.test)["accuracy"]}


def larger_encoder(data: Path) -> list[Row]:
    return [on_encoder(data, corpus, LARGER_ENCODER) for corpus in INTENT_CORPORA]


@remembered
def labels_added(data: Path, preset: str) -> list[Row]:
    """Train on 67 labels of Banking77, add the other 10 from five examples each, and score all 77 together."""
    corpus, rows = Corpus.load(data, "banking77"), []
    new = random.Random(0).sample(sorted(set(labels_of(corpus.train))), 10)
    old_train, old_test = ([row for row in part if row["label"] not in new] for part in (corpus.train, corpus.test))
    new_train, new_test = ([row for row in part if row["label"] in new] for part in (corpus.train, corpus.test))
    model = fitted(old_train, preset=preset)
    before = scores_on(model, old_test)["accuracy"]
    for seed in SEEDS:
        shots = few_shot(new_train, 5, seed)
        examples = {name: [row["text"] for row in shots if row["label"] == name] for name in new}
        taken = seconds(lambda: model.add_labels(new, examples))  # noqa: B023
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            reloaded = TextClassifier.from_pretrained(folder)
            old, added = (scores_on(reloaded, part)["accuracy"] for part in (old_test, new_test))
        rows.append(
            {"system": preset, "seed": seed, "old_before": before, "old_after": old, "new": added, "seconds": taken}
        )
        model.remove_labels(new)
    return rows


def new_labels(data: Path) -> list[Row]:
    return [row for preset in ("accurate", "fast") for row in labels_added(data, preset)]


def long_threads(data: Path) -> list[Row]:
    """Measured by `quality`, so that each model is trained once."""
    rows = [quality(data, corpus, preset, 0) for corpus in INTENT_CORPORA for preset in ("fast", "accurate")]
    return [{name: row[name] for name in ("corpus", "system", "alone", "late")} for row in rows]


def _score_drops(model: TextClassifier, text: str, chance: random.Random) -> tuple[float, float]:
    """How much the predicted label's probability falls without the top fifth of the words, and without a random one."""
    found = model.explain(text)
    count = max(1, round(len(found.spans) / 5))
    variants = []
    for removed in (sorted(found.spans, key=lambda span: -span.weight)[:count], chance.sample(found.spans, count)):
        gone = {place for span in removed for place in range(span.start, span.end)}
        variants.append("".join(character for place, character in enumerate(text) if place not in gone))
    top, other = found.score - model.predict_proba(variants)[:, list(model.classes_).index(found.label)]
    return float(top), float(other)


@remembered
def evidence_of(data: Path, architecture: str) -> Row:
    """On 300 test texts of CLINC150, trained on 20 rows for each of 30 of its labels."""
    corpus, chance = Corpus.load(data, "clinc150"), random.Random(0)
    names = chance.sample(sorted(set(labels_of(corpus.train))), 30)
    train, test = (
        few_shot([row for row in part if row["label"] in names], count, 0)
        for part, count in ((corpus.train, 20), (corpus.test, 10))
    )
    preset = ARCHITECTURES[architecture].preset or "accurate"
    model = fitted(train, architecture=architecture, preset=preset, refit=False, min_steps=100)
    top, other = np.mean([_score_drops(model, text, chance) for text in texts_of(test)], axis=0)
    return {"system": architecture, "top_words_drop": top, "random_words_drop": other, "ratio": top / other}


def evidence(data: Path) -> list[Row]:
    return [evidence_of(data, name) for name in ARCHITECTURES]
