"""What changed between two models' answers on the same rows."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from scipy.stats import binomtest

from hf_labelemb.data.examples import Target, names_of

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Change:
    """A row on which the models disagree. `outcome` is fixed, broken or still wrong; with no label, changed."""

    row: int
    label: Target
    old: Target
    new: Target
    outcome: str


@dataclass(frozen=True)
class Comparison:
    """Two models on one task. A list of tags is right only if it holds exactly the row's tags."""

    labels: list[Target]
    old: list[Target]
    new: list[Target]

    def changes(self) -> list[Change]:
        """Broken rows first."""
        found = []
        for row, (label, old, new) in enumerate(zip(self.labels, self.old, self.new, strict=True)):
            if not _same(old, new):
                outcome = "broken" if _same(label, old) else "fixed" if _same(label, new) else "still wrong"
                found.append(Change(row, label, old, new, "changed" if label is None else outcome))
        return sorted(found, key=lambda change: change.outcome != "broken")

    def summary(self) -> dict[str, Any]:
        """Counts, and for labelled rows both accuracies, the counts by label, and McNemar's exact `p_value`.

        That is the chance of so uneven a split into fixed and broken rows, if the two models were equally good.
        """
        changes = self.changes()
        summary: dict[str, Any] = {"rows": len(self.labels), "changed": len(changes)}
        labelled = [row for row, label in enumerate(self.labels) if label is not None]
        if not labelled:
            return summary
        outcomes = Counter(change.outcome for change in changes)
        fixed, broken = outcomes["fixed"], outcomes["broken"]
        for side, answers in (("old", self.old), ("new", self.new)):
            summary[f"{side}_accuracy"] = sum(_same(self.labels[row], answers[row]) for row in labelled) / len(labelled)
        p_value = float(binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0
        return summary | {"fixed": fixed, "broken": broken, "p_value": p_value, "labels": _by_label(changes)}


def _same(one: Target, other: Target) -> bool:
    return one is not None and {*names_of(one)} == {*names_of(other)}


def _by_label(changes: list[Change]) -> dict[str, dict[str, int]]:
    """The labels that lost most come first. A tag counts wherever it was newly found, missed, added or dropped."""
    counts: dict[str, Counter[str]] = {}
    for change in changes:
        if isinstance(change.label, list):
            for tag in {*names_of(change.old)} ^ {*names_of(change.new)}:
                is_fixed = (tag in change.label) == (tag in names_of(change.new))
                counts.setdefault(tag, Counter())["fixed" if is_fixed else "broken"] += 1
        elif change.label is not None and change.outcome != "still wrong":
            counts.setdefault(change.label, Counter())[change.outcome] += 1
    ranked = sorted(counts, key=lambda name: (counts[name]["fixed"] - counts[name]["broken"], name))
    return {name: {"fixed": counts[name]["fixed"], "broken": counts[name]["broken"]} for name in ranked}
