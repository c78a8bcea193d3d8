"""`labelemb predict`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hf_labelemb.cli import options

if TYPE_CHECKING:
    from hf_labelemb.runtime.predictor import Predictor

logger = logging.getLogger(__name__)


def predict(
    model: options.Model,
    data: Annotated[str, Argument(help="A file, a Hub data set, or - for standard input.")] = "-",
    out: Annotated[Path | None, Option(help="A .csv, .tsv, .jsonl or .parquet file; else CSV is printed.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out even if it holds no predictions.")] = False,
    task: options.TaskName = None,
    revision: options.Revision = None,
    text_column: options.TextColumns = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    sheet: options.Sheet = None,
    no_header: options.NoHeader = False,
    dataset_config: options.DatasetConfig = None,
    split: options.Split = None,
) -> None:
    """Add `prediction`, `score` and `abstained` to each row; with several tasks, those three for each."""
    from hf_labelemb.data.columns import texts_of
    from hf_labelemb.data.tables import ReadOptions, stream_table
    from hf_labelemb.persistence.loading import load_classifier
    from hf_labelemb.persistence.output import write_tables

    predictor = load_classifier(model, revision)
    config = predictor.model.config
    tasks = [task] if task else config.label_set.task_names
    prefixes = {config.task_id(name): f"{name}_" if len(tasks) > 1 else "" for name in tasks}
    columns = options.columns_over(config.provenance.get("columns", {}), text=text_column)
    tables = stream_table(
        data, ReadOptions(encoding, delimiter, sheet, dataset_config, split, no_header), columns.names or ["text"]
    )
    chunks = ((table, _answers(predictor, texts_of(table, columns), prefixes)) for table in tables)
    rows = write_tables(chunks, out, overwrite)
    if out:
        logger.info(f"Wrote {rows:,} rows to {out}.")


def _answers(predictor: "Predictor", texts: list[str], prefixes: dict[int, str]) -> dict[str, Any]:
    import numpy as np

    from hf_labelemb.data.parents import written_path

    added: dict[str, Any] = {}
    for task_id, prefix in prefixes.items():
        predictions, scores, abstained = [], [np.empty(0, np.float32)], [np.empty(0, bool)]
        task, paths = predictor.model.config.label_set.tasks[task_id], list[str]()
        has_paths = task.parents and not task.multi_label
        for batch in predictor.batch_predictions(texts, task_id):
            paths += map(written_path, batch.paths() if has_paths else ())
            predictions += batch.predictions()
            scores.append(batch.best[0].round(decimals=4).cpu().numpy())
            abstained.append(batch.abstained.cpu().numpy())
        added[f"{prefix}prediction"] = predictions
        added[f"{prefix}score"], added[f"{prefix}abstained"] = np.concatenate(scores), np.concatenate(abstained)
        if has_paths:  # a parent's name is text even where the labels are numbers
            added[f"{prefix}prediction"], added[f"{prefix}path"] = list(map(str, predictions)), paths
    return added
