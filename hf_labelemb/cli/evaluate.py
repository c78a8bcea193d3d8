"""`labelemb evaluate`."""

import json
from typing import Annotated

from typer import Argument

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_scores
from hf_labelemb.data.columns import read_examples
from hf_labelemb.data.tables import ReadOptions
from hf_labelemb.evaluation.assess import assess
from hf_labelemb.hub.folder import load_classifier


def evaluate(
    model: options.Model,
    data: Annotated[list[str], Argument(help="Labelled files, or a Hub data set.", show_default=False)],
    as_json: options.AsJson = False,
    revision: options.Revision = None,
    text_column: options.TextColumns = None,
    label_column: options.LabelColumns = None,
    tag_column: options.TagColumns = None,
    task_column: options.TaskColumn = None,
    tag_separator: options.TagSeparator = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    sheet: options.Sheet = None,
    dataset_config: options.DatasetConfig = None,
    split: options.Split = None,
) -> None:
    """Score a model on labelled rows."""
    predictor = load_classifier(model, revision)
    config = predictor.model.config
    columns = options.columns_over(
        config.provenance.get("columns", {}),
        text=text_column,
        labels=label_column,
        tag_columns=tag_column,
        task=task_column,
        tag_separator=tag_separator,
    )
    reading = ReadOptions(encoding, delimiter, sheet, dataset_config, split)
    examples, _ = read_examples(data, columns, reading, config.label_set)
    scores, _ = assess(predictor, examples)
    source = f"{len(examples.texts):,} rows of {', '.join(data)}"
    if as_json:
        print(json.dumps(scores | {"source": source}, indent=2))
    else:
        print_scores(scores, source)
