"""The thresholds and limits that are saved with a model. Reading them takes no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .equations import calibrated
from .label_set import Task

DEFAULT_THRESHOLD = 0.5
UNFITTED_ABSTAIN_THRESHOLD = 0.1  # for labels that have no validation rows


@dataclass(frozen=True)
class Decision:
    """The rules of one task, and in `source` the rows that they were fitted on. Each dict is by label name."""

    temperature: float = 1.0
    offsets: dict[str, float] = field(default_factory=dict)  # added to the logits, after the temperature
    positive_label: str | None = None  # the label that matters most; evaluation reports on it
    # The probability from which a tag applies, or from which `positive_label` is the answer.
    thresholds: dict[str, float] = field(default_factory=dict)
    min_tags: int = 0
    abstains_without_tags: bool = False  # as taggers saved in format 1 do
    min_fit: float = -2.0  # the abstain threshold on `in_scope_score`, under the name it is saved by
    own_min_fits: dict[str, float] = field(default_factory=dict)  # for labels added after training
    window_penalty: float = 0.0  # see `in_scope_score`
    min_score: float = 0.0  # abstain below this probability
    own_min_scores: dict[str, float] = field(default_factory=dict)  # for labels that need a higher one
    parent_fallback: float = 0.0  # answer with the parent below this probability
    source: str = "defaults"

    def threshold_of(self, tag: str) -> float:
        return self.thresholds.get(tag, DEFAULT_THRESHOLD)

    @cached_property
    def _columns(self) -> dict[str, tuple[Task, np.ndarray]]:
        return {}

    def column(self, rule: str, default: float, task: Task) -> np.ndarray:
        """The dict named `rule` as a value for each of the task's labels, [K]."""
        if self._columns.get(rule, (None,))[0] is not task:
            by_label = getattr(self, rule)
            self._columns[rule] = task, np.array([by_label.get(name, default) for name in task.names], np.float32)
        return self._columns[rule][1]

    def for_labels(self, new_names: Mapping[str, str]) -> "Decision":
        """The rules of only these labels, each under its new name."""
        by_label: dict[str, Any] = {
            rule: {new_names[name]: value for name, value in getattr(self, rule).items() if name in new_names}
            for rule in ("offsets", "thresholds", "own_min_fits", "own_min_scores")
        }
        return replace(self, positive_label=new_names.get(self.positive_label or ""), **by_label)

    def calibrated(self, logits: Any, task: Task) -> Any:
        """A tensor of logits [B, K] with the temperature and the offsets applied."""
        return calibrated(logits, self.temperature, logits.float().new_tensor(self.column("offsets", 0.0, task)))
