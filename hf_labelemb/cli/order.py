"""`labelemb order`: the hypernym, entailment and retrieval models."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_table
from hf_labelemb.cli.training_run import training_run
from hf_labelemb.models.errors import InputError

if TYPE_CHECKING:
    from hf_labelemb.runtime.order import OrderPredictor
    from hf_labelemb.training.order_settings import OrderSettings

logger = logging.getLogger(__name__)
app = Typer(help="Train and ask order embeddings of hypernyms, entailment and captioned images.", no_args_is_help=True)

Data = Annotated[str, Argument(help="A table, or a Hub data set.", show_default=False)]
Out = Annotated[Path, Option(help="The folder for the model.", show_default=False)]
Validation = Annotated[str | None, Option(help="Validation rows. Without them, some are held out.")]
Preset = Annotated[str | None, Option(help="fast (the default), accurate or paper.")]
Encoder = Annotated[str | None, Option(help="A Hub id, a folder, a file of word vectors, or random.")]
Seed = Annotated[int | None, Option(help="0 by default.")]
Config = Annotated[Path | None, Option(help="A YAML file of settings, or a model whose settings to repeat.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting.")]
Resume = Annotated[bool, Option("--resume", help="Continue an interrupted run.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the model or unfinished run at --out.")]
Terms = Annotated[str | None, Option(help="A table of what a text encoder reads for each term.")]
TermColumn = Annotated[str, Option(help="The column of --terms that holds the term.")]
Features = Annotated[Path | None, Option(help="A .npy file of image features, a row for each row of the table.")]
ImageEncoder = Annotated[str | None, Option(help="A transformers vision model: a Hub id or a folder.")]
Top = Annotated[int, Option(min=1, help="How many to list.")]


def _settings(
    schema: "type[OrderSettings]", config: Path | None, assignments: list[str] | None, **flags: Any
) -> dict[str, Any]:
    from hf_labelemb.training.settings import parse_assignments, read_settings

    given = {key: value for key, value in flags.items() if value is not None}
    settings = (read_settings(config) if config else {}) | given | parse_assignments(assignments or [])
    schema.resolve(settings)  # a mistake in the settings should not wait for the data to be read
    return settings


def _train(fit: "Callable[[Path], OrderPredictor]", out: Path, resume: bool, overwrite: bool) -> None:
    from hf_labelemb.persistence.saving import save_folder

    with training_run(out, resume, overwrite) as (checkpoints, writes):
        trained = fit(checkpoints)
        if writes:
            save_folder(trained.model, trained.tokenizer, out)
            if scores := trained.model.config.provenance.get("scores"):
                _print_scores(scores, as_json=False)
            logger.info(f"Saved the model in {out}.")


def _print_scores(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        rows = [row for row in scores.items() if row[0] != "source"]
        print_table(f"Scores on {scores['source']}", ["metric", "value"], rows)


def _print_records(title: str, records: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(records, indent=2))
    else:
        print_table(title, list(records[0]) if records else [], [list(record.values()) for record in records])


@app.command()
def hypernyms(
    data: Data,
    out: Out,
    validation: Validation = None,
    terms: Terms = None,
    term_column: TermColumn = "term",
    text_column: options.TextColumns = None,
    preset: Preset = None,
    encoder: Encoder = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Train on edges with the columns child, parent. With --terms, the model reads each term's text."""
    from hf_labelemb.data.edges import read_edges, read_term_texts
    from hf_labelemb.training.order_hypernyms import fit_hypernyms
    from hf_labelemb.training.order_settings import HypernymSettings

    flags = {"preset": preset, "encoder": encoder, "seed": seed, "term_encoder": "text" if terms else None}
    settings = _settings(HypernymSettings, config, assignments, **flags)
    edges, validation_rows = read_edges(data), read_edges(validation) if validation else None
    texts = read_term_texts(terms, term_column, text_column or ["text"]) if terms else None
    _train(
        lambda checkpoints: fit_hypernyms(edges, settings, validation_rows, texts, checkpoints), out, resume, overwrite
    )


@app.command()
def entailment(
    data: Data,
    out: Out,
    validation: Validation = None,
    preset: Preset = None,
    encoder: Encoder = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Train on pairs with the columns premise, hypothesis, label."""
    from hf_labelemb.data.pairs import read_text_pairs
    from hf_labelemb.training.order import fit_entailment
    from hf_labelemb.training.order_settings import EntailmentSettings

    settings = _settings(EntailmentSettings, config, assignments, preset=preset, encoder=encoder, seed=seed)
    pairs, validation_rows = read_text_pairs(data), read_text_pairs(validation) if validation else None
    _train(lambda checkpoints: fit_entailment(pairs, settings, validation_rows, checkpoints), out, resume, overwrite)


@app.command()
def retrieval(
    data: Data,
    out: Out,
    validation: Validation = None,
    features: Features = None,
    validation_features: Annotated[Path | None, Option(help="As --features, for --validation.")] = None,
    image_encoder: ImageEncoder = None,
    preset: Preset = None,
    encoder: Encoder = None,
    seed: Seed = None,
    config: Config = None,
    assignments: Assignments = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Train on a table with the columns image, captions. Image paths count from the table's folder."""
    from hf_labelemb.data.captions import read_captions
    from hf_labelemb.training.order import fit_retrieval
    from hf_labelemb.training.order_settings import RetrievalSettings

    flags = {"preset": preset, "encoder": encoder, "seed": seed, "image_encoder": image_encoder}
    settings = _settings(RetrievalSettings, config, assignments, **flags)
    images = read_captions(data, features=features)
    validation_rows = read_captions(validation, features=validation_features) if validation else None
    _train(lambda checkpoints: fit_retrieval(images, settings, validation_rows, checkpoints), out, resume, overwrite)


@app.command()
def evaluate(
    model: options.Model,
    data: Data,
    terms: Terms = None,
    term_column: TermColumn = "term",
    text_column: options.TextColumns = None,
    features: Features = None,
    image_encoder: ImageEncoder = None,
    as_json: options.AsJson = False,
    revision: options.Revision = None,
) -> None:
    """Score a model on a table like the one it was trained on. Edges with no false pair each get a corrupted one."""
    import numpy as np
    import torch

    from hf_labelemb.cli.order_models import image_features, load_predictor
    from hf_labelemb.data.captions import read_captions
    from hf_labelemb.data.edges import PairSet, read_edges, read_term_texts, with_negatives
    from hf_labelemb.data.pairs import read_text_pairs
    from hf_labelemb.evaluation.order import pair_scores, retrieval_scores
    from hf_labelemb.runtime.order import HypernymPredictor, OrderPredictor, RetrievalPredictor

    predictor: Any = load_predictor(model, revision, OrderPredictor, "a model of hypernyms, entailment or retrieval")
    if isinstance(predictor, RetrievalPredictor):
        images = read_captions(data, features=features)
        energies = predictor.energies(image_features(predictor, images, image_encoder), images.texts)
        _print_scores(retrieval_scores(energies, torch.from_numpy(images.owners)) | {"source": data}, as_json)
        return
    if isinstance(predictor, HypernymPredictor):
        edges = read_edges(data).over(predictor.model.config.terms)
        source = data if edges.labels is not None else f"{data} and corrupted pairs, some of which may be true"
        edges = with_negatives(edges, np.random.default_rng(0), PairSet(edges.closure()))
        texts = read_term_texts(terms, term_column, text_column or ["text"]) if terms else {}
        names = [term if term in predictor.positions else texts.get(term) or term for term in edges.terms]
        sides, labels = np.array(names, dtype=object)[edges.pairs].T.tolist(), torch.as_tensor(edges.labels)
    else:
        pairs = read_text_pairs(data)
        sides, labels, source = [pairs.premises, pairs.hypotheses], torch.tensor(pairs.labels), data
    said_true = predictor.energies(*sides) < predictor.model.config.threshold
    _print_scores(pair_scores(said_true, labels) | {"source": source}, as_json)


@app.command()
def ask(
    model: options.Model,
    specific: Annotated[str, Argument(help="A term, such as poodle, or a premise.", show_default=False)],
    general: Annotated[str, Argument(help="A term, such as animal, or a hypothesis.", show_default=False)],
    as_json: options.AsJson = False,
    revision: options.Revision = None,
) -> None:
    """Is a poodle an animal? Does the premise entail the hypothesis?"""
    from hf_labelemb.cli.order_models import load_predictor
    from hf_labelemb.runtime.order import PairPredictor

    predictor = load_predictor(model, revision, PairPredictor, "a model of hypernyms or entailment")
    (answer,) = predictor.judge([specific], [general])
    word = "yes" if answer["label"] == predictor.model.config.answers[1] else "no"
    print(json.dumps(answer) if as_json else f"{word} ({answer['score']:.2f})")


@app.command()
def ancestors(
    model: options.Model,
    term: Annotated[str, Argument(help="A known term; for a text encoder, any text.", show_default=False)],
    top: Top = 10,
    as_json: options.AsJson = False,
    revision: options.Revision = None,
) -> None:
    """List a term's likeliest ancestors."""
    from hf_labelemb.cli.order_models import load_predictor
    from hf_labelemb.runtime.order import HypernymPredictor

    predictor = load_predictor(model, revision, HypernymPredictor, "a model of hypernyms")
    _print_records(f"Ancestors of {term}", predictor.ancestors(term, top), as_json)


@app.command()
def search(
    model: options.Model,
    data: Data,
    caption: Annotated[str | None, Option(help="Find the table's images that fit this caption.")] = None,
    image: Annotated[str | None, Option(help="Find the table's captions that fit this image.")] = None,
    top: Top = 10,
    features: Features = None,
    image_encoder: ImageEncoder = None,
    as_json: options.AsJson = False,
    revision: options.Revision = None,
) -> None:
    """Find images for a caption, or captions for an image: a file, or one of the table's."""
    from hf_labelemb.cli.order_models import image_features, load_predictor
    from hf_labelemb.data.captions import read_captions
    from hf_labelemb.runtime.order import RetrievalPredictor

    if (caption is None) == (image is None):
        raise InputError("Give either --caption or --image.")
    predictor = load_predictor(model, revision, RetrievalPredictor, "a retrieval model")
    table = read_captions(data, features=features, captioned=image is not None)
    if image is None:
        sought, names = "image", table.images
        energies = predictor.energies(image_features(predictor, table, image_encoder), [str(caption)])[:, 0]
    else:
        sought, names = "caption", table.texts
        energies = predictor.energies(image_features(predictor, table.only(image), image_encoder), names)[0]
    best = energies.argsort(stable=True)[:top].tolist()
    _print_records(
        f"The best {sought}s", [{sought: names[row], "energy": float(energies[row])} for row in best], as_json
    )
