"""`labelemb train`."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_scores
from hf_labelemb.cli.training_run import training_run
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)


def train(
    data: Annotated[list[str] | None, Argument(help="Labelled files, or a Hub data set.", show_default=False)] = None,
    *,
    out: Annotated[Path, Option(help="The folder for the model.", show_default=False)],
    recipe_name: Annotated[str | None, Option("--recipe", help="See `labelemb list`. DATA replaces its data.")] = None,
    preset: Annotated[str | None, Option(help="auto (the default), fast, accurate or paper.")] = None,
    architecture: Annotated[str | None, Option(help="See `labelemb list`.")] = None,
    encoder: Annotated[str | None, Option(help="A Hub id, a folder, a file of word vectors, or random.")] = None,
    validation: Annotated[list[str] | None, Option(help="Validation rows. Without them, some are held out.")] = None,
    labels: Annotated[Path | None, Option(help="A table of label, description, parent.")] = None,
    unlabelled: Annotated[list[str] | None, Option(help="Texts with no labels, to learn from as well.")] = None,
    teacher: Annotated[str | None, Option(help="A model that labels the unlabelled texts.")] = None,
    multi_label: Annotated[bool, Option("--multi-label", help="Without DATA: the --labels are tags.")] = False,
    start_from: Annotated[str | None, Option("--from", help="Hot update: continue from this model.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings, or a model whose settings to repeat.")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model or unfinished run at --out.")] = False,
    positive_label: options.PositiveLabel = None,
    target_precision: options.TargetPrecision = None,
    target_recall: options.TargetRecall = None,
    keep_label_spellings: Annotated[
        bool, Option("--keep-label-spellings", help="Keep labels apart that differ only in case or final punctuation.")
    ] = False,
    text_column: options.TextColumns = None,
    pair: Annotated[bool, Option("--pair", help="The two text columns are a pair to compare, not one text.")] = False,
    label_column: options.LabelColumns = None,
    tag_column: options.TagColumns = None,
    task_column: options.TaskColumn = None,
    group_column: options.GroupColumn = None,
    parent_column: options.ParentColumns = None,
    path_separator: options.PathSeparator = None,
    tag_separator: options.TagSeparator = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    dataset_config: options.DatasetConfig = None,
    split: options.Split = None,
    push_to_hub: options.PushTo = None,
    public: options.Public = False,
    tag: options.HubTag = None,
    license: options.License = None,
    language: options.Languages = None,
    dataset: options.Datasets = None,
    widget: options.Widgets = None,
    notes: options.Notes = None,
) -> None:
    """Train a classifier on labelled rows, unlabelled texts, or both."""
    from hf_labelemb.cards.details import CardDetails, describe, details_of
    from hf_labelemb.data.columns import read_examples, read_labels_file, texts_of
    from hf_labelemb.data.examples import Examples
    from hf_labelemb.data.formats.hub import hub_dataset
    from hf_labelemb.data.tables import ReadOptions, read_table
    from hf_labelemb.hub.publish import Destination, publish
    from hf_labelemb.persistence.loading import load_classifier
    from hf_labelemb.persistence.saving import save_folder
    from hf_labelemb.training.job import plan, plan_with_pool
    from hf_labelemb.training.label_edits import as_labels
    from hf_labelemb.training.pool import Unlabelled
    from hf_labelemb.training.recipes import Recipe, recipe_named
    from hf_labelemb.training.settings import parse_assignments, read_settings, resolve

    if (public or tag) and not push_to_hub:
        raise InputError("--public and --tag go with --push-to-hub ORG/NAME.")
    if unlabelled and start_from:
        raise InputError("A hot update takes no --unlabelled texts. To learn from a model, give it as --teacher.")
    destination = Destination(push_to_hub, not public, tag) if push_to_hub else None
    recipe = recipe_named(recipe_name) if recipe_name else Recipe(summary="", settings={})
    usual_columns = recipe.columns
    if (teacher or multi_label) and not unlabelled:
        raise InputError("--teacher and --multi-label go with --unlabelled TEXTS.")
    if multi_label and (data or teacher):
        raise InputError(
            "--multi-label is for labels that have only their names. DATA or a teacher shows which are tags."
        )
    if not data and not unlabelled:
        if recipe.hub is None:
            need = f"The recipe {recipe_name} needs DATA ({recipe.summary})" if recipe_name else "Give DATA or --recipe"
            raise InputError(f"{need}. DATA is a labelled file or a Hub data set.")
        data, usual_columns = [f"hf://datasets/{recipe.hub.id}"], recipe.columns | recipe.hub.columns
        dataset_config = dataset_config or recipe.hub.config
        if recipe.hub.validation_split and not validation:
            validation = [f"{data[0]}:{recipe.hub.validation_split}"]
    if recipe.labels:  # it learns from the texts of its data, and not from their labels
        data, unlabelled = None, [*(data or ()), *(unlabelled or ())]

    from hf_labelemb.training.fit import fit

    flags: dict[str, object] = {"preset": preset, "architecture": architecture, "encoder": encoder, "seed": seed}
    flags |= {"path_separator": path_separator, "keep_label_spellings": keep_label_spellings or None}
    flags |= {"positive_label": positive_label, "target_precision": target_precision, "target_recall": target_recall}
    settings = recipe.settings | (read_settings(config) if config else {})
    settings |= {key: value for key, value in flags.items() if value is not None} | parse_assignments(assignments or [])
    if not start_from:
        resolve(settings)  # a mistake in the settings should not wait for the data to be read

    with training_run(out, resume, overwrite) as (checkpoints, writes):
        base = load_classifier(start_from) if start_from else None  # under the lock, as it may be the model at --out
        columns = options.columns_over(
            (base.model.config.provenance.get("columns", {}) if base else {}) | usual_columns,
            text=text_column,
            pair=pair,
            labels=label_column,
            tag_columns=tag_column,
            task=task_column,
            group=group_column,
            parents=parent_column,
            # A separator of paths must not be taken for one of tags.
            tag_separator=tag_separator or ("none" if settings.get("path_separator") in ("|", ";", ",") else None),
        )
        known = base.model.config.label_set if base and not task_column else None
        reading = ReadOptions(encoding, delimiter, sheet, dataset_config, split or "train", no_header)
        examples, columns = read_examples(data, columns, reading, known) if data else (Examples([], {}), columns)
        described = read_labels_file(labels) if labels else [(None, label) for label in as_labels(recipe.labels)]
        if unlabelled:
            tables = (read_table(source, reading, columns.text or ["text"]) for source in unlabelled)
            texts = [text for table in tables for text in texts_of(table, columns)]
            pool = Unlabelled(texts, load_classifier(teacher) if teacher else None, multi_label)
            job = plan_with_pool(examples, settings, described, pool)
        else:
            job = plan(examples, settings, described, base)
        if validation:
            reading = ReadOptions(encoding, delimiter, sheet, dataset_config, no_header=no_header)
            job = replace(job, validation=read_examples(validation, columns, reading, job.trained_tasks)[0])
        if destination and writes:
            destination.prepare(CardDetails(license=license, language=language or [], datasets=dataset or []))
        trained = fit(replace(job, checkpoints=checkpoints))
        provenance = trained.model.config.provenance
        provenance["columns"] = asdict(columns)
        read_from_hub = [found[0] for found in map(hub_dataset, [*(data or ()), *(unlabelled or ())]) if found]
        datasets = list(dict.fromkeys([*details_of(trained.model.config).datasets, *read_from_hub, *(dataset or [])]))
        describe(trained.model.config, **recipe.card)
        describe(
            trained.model.config, license=license, language=language, datasets=datasets, widget=widget, notes=notes
        )
        if writes:
            save_folder(trained.model, trained.tokenizer, out)
            if scores := provenance.get("scores"):
                print_scores(scores, scores["source"])
            logger.info(f"Saved the model in {out}.")
    if destination and writes:
        print(publish(trained.model, trained.tokenizer, destination, out).commit_url)
