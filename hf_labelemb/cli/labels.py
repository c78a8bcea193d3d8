"""`labelemb labels`: changing a saved model's labels with no training."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_table
from hf_labelemb.cli.editing import Out, editing
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label

app = Typer(help="Add, remove, rename, merge and list a model's labels.", no_args_is_help=True)


@app.command()
def add(
    model: options.Model,
    names: Annotated[list[str] | None, Argument(help="The new labels.", show_default=False)] = None,
    description: Annotated[str, Option(help="What the one new label means.")] = "",
    labels: Annotated[Path | None, Option(help="A table of label, description.")] = None,
    examples: Annotated[str | None, Option(help="Labelled rows that show the labels, new or not.")] = None,
    task: Annotated[str | None, Option(help="Which task; a new name makes a new task (zero update).")] = None,
    multi_label: Annotated[bool, Option("--multi-label", help="The new task takes tags.")] = False,
    out: Out = None,
    text_column: options.TextColumns = None,
    label_column: options.LabelColumns = None,
    tag_separator: options.TagSeparator = None,
) -> None:
    """Add labels from names, descriptions or examples. With no names, add all new ones in the files.

    Name a label that the model has, and it learns that label's examples.
    """
    from hf_labelemb.data.columns import read_examples, read_labels_file
    from hf_labelemb.data.examples import Examples, names_of
    from hf_labelemb.data.spellings import with_one_spelling
    from hf_labelemb.training import label_edits, update

    if description and len(names or []) != 1:
        raise InputError("--description goes with exactly one name. For several labels, use --labels FILE.")
    with editing(model, out) as predictor:
        config, shots = predictor.model.config, defaultdict(list)
        settings, task = config.provenance.get("settings", {}), task or config.default_task
        described = {label.name: label for _, label in (read_labels_file(labels) if labels else [])}
        if examples:
            remembered = {"text": config.provenance.get("columns", {}).get("text", [])}
            columns = options.columns_over(
                remembered, text=text_column, labels=label_column, tag_separator=tag_separator
            )
            rows = read_examples([examples], columns)[0]
            rows = Examples(rows.texts, {task: next(iter(rows.targets.values()))})
            if not settings.get("keep_label_spellings"):
                preferred = [*(names or []), *described, settings.get("out_of_scope_label") or ""]
                rows = with_one_spelling(rows, config.label_set, preferred)
            for text, target in zip(rows.texts, rows.targets[task], strict=True):
                for name in names_of(target):
                    shots[name].append(text)
        found = {name: Label(name) for name in shots} | described
        if names:
            added = [
                found[label.name] if label.name in found and not description else label
                for label in label_edits.as_labels(dict.fromkeys(names, description))
            ]
        else:
            added = [
                label
                for name, label in found.items()
                if (task, name) not in config.label_set.keys and name != settings.get("out_of_scope_label")
            ]
        named = {label.name: shots[label.name] for label in added}
        predictor.model = update.add_or_teach(predictor, tuple(added), named, task, multi_label)


@app.command()
def remove(model: options.Model, names: list[str], task: options.TaskName = None, out: Out = None) -> None:
    """Remove labels."""
    from hf_labelemb.training import label_edits

    with editing(model, out) as predictor:
        predictor.model = label_edits.remove_labels(predictor.model, names, task)


@app.command()
def rename(model: options.Model, old: str, new: str, task: options.TaskName = None, out: Out = None) -> None:
    """Rename a label. It keeps all it has learned."""
    from hf_labelemb.training import label_edits

    with editing(model, out) as predictor:
        predictor.model = label_edits.rename_label(predictor.model, old, new, task)


@app.command()
def merge(
    model: options.Model,
    names: Annotated[list[str], Argument(help="The labels that become one.", show_default=False)],
    into: Annotated[str, Option(help="One of them, another label, or a new name.", show_default=False)],
    task: options.TaskName = None,
    out: Out = None,
) -> None:
    """Make several labels one."""
    from hf_labelemb.training.merging import merge_labels

    with editing(model, out) as predictor:
        predictor.model = merge_labels(predictor, names, into, task)


@app.command("list")
def list_labels(model: options.Model, revision: options.Revision = None) -> None:
    """Show each task's labels."""
    from hf_labelemb.persistence.loading import load_classifier

    loaded = load_classifier(model, revision).model
    for task_id, task in enumerate(loaded.config.label_set.tasks):
        counts = loaded.label_counts[loaded.config.label_set.rows(task_id)].long().tolist()
        rows = [(label.name, count, label.description) for label, count in zip(task.labels, counts, strict=True)]
        print_table(
            f"{task.name} ({'tags' if task.multi_label else 'one label per text'})",
            ["label", "rows", "description"],
            rows,
        )
