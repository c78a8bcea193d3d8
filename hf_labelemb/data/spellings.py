"""Labels that are one label, typed in several ways."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from hf_labelemb.data.examples import Examples, label_counts
from hf_labelemb.models.errors import quoted
from hf_labelemb.models.label_set import LabelSet

logger = logging.getLogger(__name__)

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0+")  # but 1.1 and 1.10 may be two sections, and 01 and 1 two codes
_REPORTED = 5


def spelling_key(name: str) -> str:
    """What is left of a name without its case, its character width, its final punctuation, and a final `.0`."""
    key = unicodedata.normalize("NFKC", name).casefold()
    key = key.rstrip(".,;:!?。、 ") or key
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(key)) else key


def near_twins(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that share a `spelling_key`, each in the order given."""
    spellings = defaultdict(list)
    for name in names:
        spellings[spelling_key(name)].append(name)
    return [twins for twins in spellings.values() if len(twins) > 1]


def spelled_as(name: str, known: Iterable[str]) -> str:
    """The one known name that `name` is a spelling of, or else `name`."""
    twins = [other for other in known if spelling_key(other) == spelling_key(name)]
    return twins[0] if len(twins) == 1 else name


def with_one_spelling(examples: Examples, known: LabelSet | None = None, preferred: Iterable[str] = ()) -> Examples:
    """Spell each label in one way, and report it.

    Args:
        examples: labelled rows.
        known: a model's labels. Their spellings win, and any twins among them stay apart.
        preferred: spellings that win next, such as those of a labels file. After them, the commonest one wins.
    """
    targets, parents, preferred = dict(examples.targets), dict(examples.parents), set(preferred)
    value_types = dict(examples.value_types)
    for task, column in examples.targets.items():
        fixed = known.tasks[known.task_id(task)].positions if known and task in known.task_names else {}
        counts, renamed = label_counts(column), dict[str, str]()
        ranked = sorted(counts.keys() | preferred, key=lambda name: (name not in preferred, -counts[name], name))
        for twins in near_twins(dict.fromkeys([*fixed, *ranked])):
            renamed |= {name: twins[0] for name in twins[1:] if counts[name] and name not in {*fixed, *preferred}}
        if task in parents:
            parents[task] = _respelled_parents(parents[task], renamed, {*fixed, *counts} - renamed.keys())
        if not renamed:
            continue
        _report(renamed, counts)
        targets[task] = [
            list(dict.fromkeys(renamed.get(tag, tag) for tag in target))
            if isinstance(target, list)
            else target and renamed.get(target, target)
            for target in column
        ]
        if value_types.get(task) in ("int", "bool") and not fixed:
            value_types[task] = "str"  # no int is named `1.0`, and no bool `true`
    return replace(examples, targets=targets, parents=parents, value_types=value_types)


def _respelled_parents(parents: dict[str, str], renamed: dict[str, str], labels: set[str]) -> dict[str, str]:
    """A child that is neither a label nor a parent is taken for the label that it is a spelling of."""
    nodes, by_key = labels | {*parents.values()}, {spelling_key(label): label for label in sorted(labels)}
    renamed = {child: by_key.get(spelling_key(child), child) for child in parents.keys() - nodes} | renamed
    links = ((renamed.get(child, child), renamed.get(up, up)) for child, up in parents.items())
    return {child: up for child, up in links if child != up}


def _report(renamed: dict[str, str], counts: Counter[str]) -> None:
    changes = [f"{quoted([old])} ({counts[old]:,}×) as {quoted([new])}" for old, new in renamed.items()]
    more = f", and {len(changes) - _REPORTED:,} more" if changes[_REPORTED:] else ""
    logger.warning(
        f"Labels that differ only in how they are typed are read as one: {', '.join(changes[:_REPORTED])}{more}. "
        "To keep them apart, train with --keep-label-spellings, or the setting keep_label_spellings."
    )
