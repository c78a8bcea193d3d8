"""`labelemb train`."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_scores
from hf_labelemb.data.columns import read_examples, read_labels_file
from hf_labelemb.data.tables import ReadOptions
from hf_labelemb.hub.folder import holds_model, load_classifier, save_folder
from hf_labelemb.models.errors import InputError
from hf_labelemb.training.settings import parse_assignments, read_settings, resolve

logger = logging.getLogger(__name__)


def train(
    data: Annotated[list[str], Argument(help="Labelled files, or a Hub data set.", show_default=False)],
    out: Annotated[Path, Option(help="The folder for the model.", show_default=False)],
    preset: Annotated[str | None, Option(help="auto (the default), fast, accurate or paper.")] = None,
    architecture: Annotated[str | None, Option(help="See `labelemb list`.")] = None,
    encoder: Annotated[str | None, Option(help="A Hub id, a folder, a file of word vectors, or random.")] = None,
    validation: Annotated[list[str] | None, Option(help="Validation rows. Without them, some are held out.")] = None,
    labels: Annotated[Path | None, Option(help="A table of label, description, parent.")] = None,
    start_from: Annotated[str | None, Option("--from", help="Hot update: continue from this model.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings, or a model whose settings to repeat.")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model or unfinished run at --out.")] = False,
    text_column: options.TextColumns = None,
    label_column: options.LabelColumns = None,
    tag_column: options.TagColumns = None,
    task_column: options.TaskColumn = None,
    group_column: options.GroupColumn = None,
    tag_separator: options.TagSeparator = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    sheet: options.Sheet = None,
    dataset_config: options.DatasetConfig = None,
    split: options.Split = None,
) -> None:
    """Train a classifier on labelled rows."""
    from hf_labelemb.training.fit import Job, fit, label_set_for_validation  # Trainer takes seconds to import

    flags = {"preset": preset, "architecture": architecture, "encoder": encoder, "seed": seed}
    settings = read_settings(config) if config else {}
    settings |= {key: value for key, value in flags.items() if value is not None} | parse_assignments(assignments or [])
    base = load_classifier(start_from) if start_from else None
    if base is None:
        resolve(settings)  # a mistake in the settings should not wait for the data to be read

    with training_run(out, resume, overwrite) as (checkpoints, writes):
        columns = options.columns_over(
            base.model.config.provenance.get("columns", {}) if base else {},
            text=text_column,
            labels=label_column,
            tag_columns=tag_column,
            task=task_column,
            group=group_column,
            tag_separator=tag_separator,
        )
        known = base.model.config.label_set if base and not task_column else None
        reading = ReadOptions(encoding, delimiter, sheet, dataset_config, split)
        examples, columns = read_examples(data, columns, reading, known)
        checks = None
        if validation:
            reading = ReadOptions(encoding, delimiter, sheet, dataset_config)
            checks = read_examples(validation, columns, reading, label_set_for_validation(examples))[0]
        trained = fit(Job(examples, settings, checks, read_labels_file(labels) if labels else (), base, checkpoints))
        provenance = trained.model.config.provenance
        provenance["columns"] = asdict(columns)
        if writes:
            save_folder(trained.model, trained.tokenizer, out)
            if scores := provenance.get("scores"):
                print_scores(scores, scores["source"])
            logger.info(f"Saved the model in {out}.")


@contextmanager
def training_run(out: Path, resume: bool, overwrite: bool) -> Iterator[tuple[Path, bool]]:
    """Guard `out`. Yields the folder for checkpoints, and whether this process is the one that writes."""
    from hf_labelemb.training.loop import processes
    from hf_labelemb.training.resume import has_checkpoints

    checkpoints, world = out.resolve().with_name(f"{out.resolve().name}.checkpoints"), processes()
    if out.is_file():
        raise InputError(f"{out} is a file. --out takes a folder.")
    if out.is_dir() and any(out.iterdir()) and not overwrite:
        contents = "a model" if holds_model(out) else "other files"
        raise InputError(f"{out} already holds {contents}. Choose another --out, or add --overwrite.")
    if checkpoints.exists() and any(checkpoints.iterdir()) and not (checkpoints / "fingerprint").exists():
        raise InputError(f"{checkpoints} is needed for checkpoints, but holds other files. Choose another --out.")
    if has_checkpoints(checkpoints) and not (resume or overwrite):
        raise InputError(f"{checkpoints} holds an unfinished run. Add --resume to continue it, or --overwrite.")
    if resume and not has_checkpoints(checkpoints):
        logger.info("There is no checkpoint to resume from, so training starts from the beginning.")
    if not world.is_main_process:
        logging.getLogger("hf_labelemb").setLevel(logging.ERROR)
    world.wait_for_everyone()
    if world.is_main_process and not resume:
        shutil.rmtree(checkpoints, ignore_errors=True)
    world.wait_for_everyone()
    finished = False
    try:
        yield checkpoints, world.is_main_process
        finished = True
    finally:
        if world.is_main_process and (finished or not has_checkpoints(checkpoints)):
            shutil.rmtree(checkpoints, ignore_errors=True)
        elif world.is_main_process:
            logger.warning("Training stopped. To continue it, run the same command with --resume.")
