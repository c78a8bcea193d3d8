"""What the report calls each metric, and what it means, for a reader who is not an engineer."""

from dataclasses import dataclass
from typing import Any

from hf_labelemb.evaluation.scores import FREQUENCY_BANDS, headline

_FOR_ONE_LABEL = {
    "accuracy": ("Right label", "Rows whose best label is the right one, whether or not the model would answer."),
    "coverage": ("Answered", "Rows that the model answers. It leaves the others to a person."),
    "answered_accuracy": ("Right when it answers", "The share of those answers that are right."),
}
_FOR_TAGS = {
    "accuracy": ("Fully right", "Rows with no tag missing and none too many."),
    "micro_f1": ("Tag score", "Falls with every missed tag and every wrong one. Common tags count most."),
}
_MAIN = {
    "macro_f1": ("Average label", "The mean of the labels' F1. A rare label counts as much as a common one."),
    "precision": ("Right when it says “{}”", "Of the rows that the model gives this label, the share that have it."),
    "recall": ("“{}” found", "Of the rows that have this label, the share that the model finds."),
    "out_of_scope_recall": ("Off-topic rows caught", "Rows that fit no label and that the model declines."),
}
_FURTHER = {
    "calibration_error": (
        "Error of the scores",
        "How far a score is from the real chance of being right. Lower is better.",
    ),
    "micro_f1": ("F1 over all rows", "With one label for each row, this equals the share with the right label."),
    "hamming_loss": ("Wrong tag decisions", "Of all yes-or-no decisions on a row and a tag. Lower is better."),
    "average_precision": ("Ranking of “{}”", "100% if all its rows score higher than all other rows."),
    "micro_auc": ("Ranking of all tags", "How often a tag that applies scores above one that does not. 50% is chance."),
    "macro_auc": ("Ranking of the average tag", "The same within each tag, averaged over the tags."),
    "top_level_accuracy": ("Right branch", "Rows that land under the right top-level parent."),
    "hierarchical_precision": (
        "Right steps",
        "Of the labels and parents that the model names, the share that are right.",
    ),
    "hierarchical_recall": ("Steps found", "Of the right labels and their parents, the share that the model names."),
    "hierarchical_f1": ("F1 with parents", "Both of those in one figure: a near miss earns partial credit."),
    **{
        f"{band}_f1": (f"F1 of {band} tags", f"The {band} third of the tags, by training rows.")
        for band in FREQUENCY_BANDS
    },
    **{
        f"precision_at_{count}": (f"Right among the top {count}", f"The share that apply of each row's top {count}.")
        for count in (1, 3, 5)
    },
}
_REPEATS = {"subset_accuracy"}  # the same figure as `accuracy`


@dataclass(frozen=True)
class Measure:
    """`name` is the metric's name in `labelemb evaluate`. The main ones are shown as tiles."""

    name: str
    title: str
    meaning: str
    value: float
    is_main: bool


def measures_of(metrics: dict[str, Any], tags: bool) -> list[Measure]:
    """The metrics of a task with their explanations, the main ones first."""
    main, values = (_FOR_TAGS if tags else _FOR_ONE_LABEL) | _MAIN, headline(metrics)
    wording = main | {name: words for name, words in _FURTHER.items() if name not in main}
    wording |= {name: (name.replace("_", " "), "") for name in values if name not in {*wording, *_REPEATS}}
    return [
        Measure(name, title.format(metrics.get("positive_label")), meaning, values[name], name in main)
        for name, (title, meaning) in wording.items()
        if name in values
    ]
