"""The speed of every architecture through every interface. Speed does not depend on weights, so none is trained."""

import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from transformers import pipeline
from transformers.modeling_outputs import SequenceClassifierOutput

from benchmarks.corpora import Corpus, Row, read, texts_of
from benchmarks.measure import median_seconds, seconds
from benchmarks.ours import fitted
from hf_labelemb import ARCHITECTURES, Label, LabelSet, Task, TextClassifier
from hf_labelemb.cli.predict import predict as predict_file
from hf_labelemb.data.inputs import as_examples
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.hub.handler import EndpointHandler
from hf_labelemb.persistence.saving import save_folder
from hf_labelemb.runtime.tokenizing import PackingTokenizer
from hf_labelemb.training.initialise import new_model
from hf_labelemb.training.loop import run_trainer
from hf_labelemb.training.pretrained import load_encoder_init
from hf_labelemb.training.settings import resolve
from hf_labelemb.training.trainer import LabelEmbeddingTrainer

LABEL_COUNTS = (4, 150, 5000)
CORPORA = {"short": "snli", "long": "fdu_mtl"}  # no default was chosen on either
_SECONDS_PER_CASE = 0.25
_LACO_MAX_LABELS = 150  # it attends over all labels, so 5,000 take seconds a text


def _rate(work: Callable[[list[str]], Any], texts: list[str]) -> float:
    """Texts a second, with ever more of them until they take long enough. The time for one text is left out."""

    def taken_by(count: int) -> float:
        some = list(islice(cycle(texts), count))
        return min(seconds(lambda: work(some)) for _ in range(2))  # one may hold a warm-up or a pause of the machine

    one, count = taken_by(1), 8
    enough = max(_SECONDS_PER_CASE, one)  # or noise in a large fixed cost would pass for work
    while (taken := taken_by(count) - one) < enough:
        count *= 2 if taken > enough / 4 else 8
    return (count - 1) / taken


def _measured(name: str, label_count: int, texts: dict[str, list[str]], folder: Path) -> Iterator[Row]:
    settings = resolve({"architecture": name, "preset": ARCHITECTURES[name].preset or "accurate", "epochs": 1})
    start = load_encoder_init(settings, texts["long"])
    task, tokenize = Task("label", tuple(Label(f"c{n}") for n in range(label_count))), PackingTokenizer(start.tokenizer)
    model = new_model(start, settings, LabelSet((task,)), tokenize(texts["long"]).lengths)
    save_folder(model, start.tokenizer, folder)
    classifier, handler = TextClassifier.from_pretrained(folder), EndpointHandler(str(folder))
    classifier.predictor.runtime.reader().warm_up()  # folding or tracing is a fixed cost
    stock = pipeline("text-classification", str(folder))

    def command(some: list[str]) -> None:
        (folder / "texts.txt").write_text("\n".join(some), "utf-8")
        predict_file(str(folder), str(folder / "texts.txt"), folder / "out.csv")

    def train(some: list[str]) -> None:
        examples = as_examples(some, list(islice(cycle(task.names), len(some))))
        rows = TokenDataset.from_examples(examples, tokenize(some), model.config.label_set)
        run_trainer(LabelEmbeddingTrainer, model, settings, rows)

    interfaces: dict[str, Callable[[list[str]], Any]] = {
        "TextClassifier": classifier.predict,
        "pipeline": lambda some: stock(some, batch_size=32),
        "handler": lambda some: handler({"inputs": some}),
        "command": command,
        "training": train,
    }
    for length, some in texts.items():
        row: Row = {"system": f"{name} {settings.preset}", "labels": label_count, "texts": length}
        for interface in list(interfaces)[:3]:
            singles = cycle(some)
            interfaces[interface](some[:1])  # the first call works out the cached tables
            one = median_seconds(lambda: interfaces[interface]([next(singles)]), 0.15)  # noqa: B023
            row[f"{interface} one_text_milliseconds"] = 1000 * one
        yield row | {f"{interface} texts_per_second": _rate(work, some) for interface, work in interfaces.items()}


def interfaces(data: Path) -> list[Row]:
    texts = {
        length: [" ".join((row.get("text") or row["premise"]).split()) for row in read(data, corpus, "test")]
        for length, corpus in CORPORA.items()
    }
    rows: list[Row] = []
    for name in ARCHITECTURES:
        for count in LABEL_COUNTS:
            if name != "laco" or count <= _LACO_MAX_LABELS:
                with tempfile.TemporaryDirectory() as folder:
                    rows += _measured(name, count, texts, Path(folder))
    return rows


def stock_pipeline(data: Path) -> list[Row]:
    """A `fast` model in the stock pipeline, beside the same pipeline with a forward pass that does nothing."""
    rows = []
    for name in ("ag_news", "banking77"):
        corpus = Corpus.load(data, name)
        classifier, texts = fitted(corpus.train[::10], preset="fast"), texts_of(corpus.test)[:1024]
        pipe = pipeline("text-classification", classifier.model, tokenizer=classifier.tokenizer)
        logits = torch.zeros(len(texts), len(classifier.classes_))

        def constant(input_ids: torch.Tensor, **_: Any) -> Any:
            return SequenceClassifierOutput(logits=logits[: len(input_ids)])  # noqa: B023

        for batch_size in (1, 64):
            row: Row = {"corpus": name, "batch_size": batch_size}
            for system, forward in (("fast", classifier.model.forward), ("constant", constant)):
                classifier.model.forward = forward  # type: ignore[method-assign, assignment]
                row[system] = len(texts) / median_seconds(lambda: pipe(texts, batch_size=batch_size))  # noqa: B023
            del classifier.model.forward
            rows.append(row)
    return rows
