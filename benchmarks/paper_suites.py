"""Does each paper's idea earn its place? Each is measured beside the same model without it.

A suite named `*_paper` runs the paper's own method under the preset `paper`. The others measure it under the preset
that people use. benchmarks/part.py runs part of a suite.
"""

import statistics
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.corpora import Corpus, Row, labels_of, texts_of
from benchmarks.measure import median_seconds
from benchmarks.ours import fitted, scores_on
from benchmarks.paper_runs import task_trial, trial, updates
from hf_labelemb import TextClassifier
from hf_labelemb.training.pretrained import ENGLISH_ENCODER

SEEDS = (0, 1, 2)
PLACE = ("corpus", "system", "seed")  # what tells one run from another
Settings = dict[str, Any]
# These recipes keep the best epoch of a fixed number. Stopping soon after it saves most of the time.
_PAPER: Settings = {"preset": "paper", "patience": 3}
_NO_LOSSES = {"plcp": False, "clcp": False}


def _study(
    run: Callable[..., list[Row]],
    data: Path,
    corpora: Sequence[str],
    shared: Settings,
    systems: dict[str, Settings],
    only: dict[str, Any],
) -> list[Row]:
    """Run each system, which is a change of the `shared` settings. `only` may name a corpus, a system or a seed."""
    places: list[Row] = [dict(zip(PLACE, place, strict=True)) for place in product(corpora, systems, SEEDS)]
    if not (chosen := [place for place in places if only.items() <= place.items()]):
        raise ValueError(f"No run has {only}. There are the corpora {corpora}, {[*systems]} and the seeds {SEEDS}.")
    return [
        place | row
        for place in chosen
        for row in run(data, place["corpus"], place["seed"], shared | systems[place["system"]])
    ]


def leam_paper(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {
        "LEAM": {},
        "no phrases": {"phrase_radius": 0},
        "mean pooling": {"label_attention": False},
    }
    corpora = ("ag_news", "dbpedia14", "ohsumed")
    return _study(trial, data, corpora, _PAPER | {"architecture": "leam"}, systems, only)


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


def exam_paper(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {"EXAM": {}, "max pooling": {"interaction": False}}
    return _study(trial, data, ("dbpedia14",), {"preset": "paper", "architecture": "exam"}, systems, only)


def exam_fast(data: Path, **only: Any) -> list[Row]:
    """Without its interaction, EXAM under `fast` is its cosine residual, which is MTLE at EXAM's learning rate."""
    systems: dict[str, Settings] = {"EXAM": {"architecture": "exam"}, "no interaction": {"architecture": "mtle"}}
    shared = {"preset": "fast", "learning_rate": 0.003, "refit": False}
    return _study(trial, data, ("ag_news", "dbpedia14"), shared, systems, only)


def mtle_paper(data: Path, **only: Any) -> list[Row]:
    shared = _PAPER | {"architecture": "mtle"}
    systems: dict[str, Settings] = {"paper": {}, "one_space": {"one_space": True}}
    return _study(updates, data, ("renamed_reviews", "intents"), shared, systems, only)


def mtle_updates(data: Path, **only: Any) -> list[Row]:
    systems = {preset: {"preset": preset} for preset in ("fast", "accurate")}
    return _study(updates, data, ("renamed_reviews", "intents"), {"architecture": "mtle"}, systems, only)


def laco_paper(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {
        "plain head": {"joint_embedding": False},
        "LACO": _NO_LOSSES,
        "LACO + PLCP": {"clcp": False},
        "LACO + CLCP": {"plcp": False},
        "LACO + both": {},
    }
    # So that a CPU can run it: two layers of MiniLM, at the rates of `accurate`, for fewer epochs.
    small = {"encoder": ENGLISH_ENCODER, "encoder_layers": 2, "encoder_learning_rate": 2e-4, "learning_rate": 1e-3}
    shared = _PAPER | small | {"architecture": "laco", "epochs": 15}
    return _study(trial, data, ("nlupp", "aapd"), shared, systems, only)


def laco_accurate(data: Path, **only: Any) -> list[Row]:
    """Each system adds one thing to the one before it."""
    systems: dict[str, Settings] = {
        "plain head": {"joint_embedding": False, "word_matching": False, "head": "linear"},
        "cosine head": {"joint_embedding": False, "word_matching": False},
        "word matching": {"joint_embedding": False},
        "LACO": _NO_LOSSES,
        "LACO + both": {},
    }
    shared = {"preset": "accurate", "architecture": "laco", "encoder_layers": 2, "refit": False}
    return _study(trial, data, ("nlupp", "reuters21578", "aapd"), shared, systems, only)


def mthia_paper(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {
        "MT-HIA": {},
        "no inter-attention": {"inter_attention": False},
        "a model for each task": {"tasks": "apart"},
    }
    return _study(task_trial, data, ("reviews", "renamed_reviews"), _PAPER | {"architecture": "mthia"}, systems, only)


def multi_task(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {
        "MT-HIA": {"architecture": "mthia"},
        "MT-HIA for each task": {"architecture": "mthia", "tasks": "apart"},
        "LEAM": {},
        "LEAM pooled": {"tasks": "pooled"},
        "SVM pooled": {"architecture": "svm", "tasks": "pooled"},
        "MTLE accurate": {"preset": "accurate"},
    }
    corpora = ("reviews", "opposed_reviews", "renamed_reviews", "intents")
    return _study(task_trial, data, corpora, {"preset": "fast"}, systems, only)


def order_taxonomies(data: Path, **only: Any) -> list[Row]:
    systems: dict[str, Settings] = {
        "order": {"architecture": "order"},
        "order, symmetric": {"architecture": "order", "directed": False},
        "leam": {},
        "leam, no parent loss": {"parent_weight": 0},
    }
    shared = {"preset": "fast", "path_separator": "/"}
    return _study(trial, data, ("amazon_hierarchy", "massive_en"), shared, systems, only)
