"""One person's labelling: which text comes next, with which guesses. The next texts are chosen while she reads."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_labelemb.curation.answers import NONE_OF_THESE, AnswerFile, Origin, Record
from hf_labelemb.curation.estimate import Estimate, estimate_of
from hf_labelemb.curation.guesser import Guesser
from hf_labelemb.curation.label_errors import Suspect
from hf_labelemb.curation.pool import Pool, duplicate_key
from hf_labelemb.curation.suggestions import choose, name_vectors
from hf_labelemb.curation.targets import as_list, names_in
from hf_labelemb.data.examples import Target
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label

_PLANNED_ROWS = 50
_RANDOM_EVERY = 5
_RECENT_SHARE = 1 / 3


@dataclass(frozen=True)
class Plan:
    """What follows from the answers up to some moment."""

    guesser: Guesser
    rows: list[int]
    estimate: Estimate | None


@dataclass(frozen=True)
class Question:
    """A row to label. `earlier` is an answer for it that was just taken back."""

    row: int
    origin: Origin
    earlier: Target = None


class Labelling:
    """The state behind the labelling page. Call it from one thread.

    Args:
        pool: the texts, among them all those of `file`.
        file: where the answers go.
        labels: the labels that are expected. Answers may bring more.
        suspects: labelled rows to go through, in place of unlabelled ones.
        seed: decides the random draws.
    """

    def __init__(
        self,
        pool: Pool,
        file: AnswerFile,
        labels: Sequence[Label] = (),
        suspects: Sequence[Suspect] | None = None,
        seed: int = 0,
    ) -> None:
        self.pool, self.file, self.tags, self.seed = pool, file, file.tags, seed
        self.descriptions, self.named = {label.name: label.description for label in labels}, name_vectors(pool, labels)
        self.suspects = None if suspects is None else _first_by_text(suspects, pool)
        self.rows = {text: row for row, text in enumerate(pool.texts)}
        self.keys = list(map(duplicate_key, pool.texts))
        # The same order at every start, and another one than `choose` draws.
        self.shuffled = pool.sample(len(pool.texts), np.random.default_rng([seed, 0, 1])).tolist()
        self.planner, self.next_plan = ThreadPoolExecutor(1), list[Future[Plan]]()
        self.plan = self._planned(file.records)
        self.question = self._next_question()

    def answer(self, text: str, names: Sequence[str] | None) -> None:
        """Store the labels of a text: none for "none of these", or None to skip it. A new name is a new label."""
        if text not in self.rows or any(record.text == text for record in self.file.answers):
            raise InputError("That text is answered already, perhaps in another tab, or it is not in this data.")
        shown = self.question if self.question and self.pool.texts[self.question.row] == text else None
        origin = shown.origin if shown else "suggested"
        self.file.add(Record.of(text, None if names is None else self._target(names), origin))
        self._plan_ahead()
        self.question = self._next_question()

    def undo(self) -> None:
        """Take the last answer back, and ask about its text again."""
        if not self.file.answers:
            raise InputError("There is no answer to take back.")
        last = self.file.undo()
        self._plan_ahead()
        self.question = Question(self.rows[last.text], last.origin, last.target)

    def state(self) -> dict[str, Any]:
        """All that the page shows. `labels` has the likeliest first."""
        self._take_plan()
        records, answers = self.file.records, self.file.answers
        state = {
            "file": self.file.path.name,
            "tags": self.tags,
            "labelled": sum(record.target is not None for record in records),
            "to_check": None if self.suspects is None else len(self._unchecked()),
            "last": {"text": answers[-1].text, "target": answers[-1].target} if answers else None,
            "estimate": self.plan.estimate,
        }
        if self.question is None:
            return state | {"text": None, "labels": []}
        row, guesser = self.question.row, self.plan.guesser
        text, vector = self.pool.texts[row], self.pool.vectors[[row]]
        ranked = [guesser.names[at] for at in np.argsort(-guesser.scores(vector)[0], kind="stable")]
        suspect = (self.suspects or {}).get(text)
        given, earlier = as_list(suspect and suspect.given), as_list(self.question.earlier)
        guess = as_list(suspect.suggested if suspect else guesser.guesses(vector)[0])
        known = dict.fromkeys([*names_in(record.target for record in records), *self.descriptions, *earlier, *given])
        names = [name for name in dict.fromkeys([*earlier, *guess, *given, *ranked, *known]) if name in known]
        return state | {
            "text": text,
            "origin": self.question.origin,
            "given": given if suspect else None,
            "ticked": guess if self.question.earlier is None else earlier,
            "labels": [
                {"name": name, "description": self.descriptions.get(name, "")}
                for name in names
                if name != NONE_OF_THESE
            ],
        }

    def _target(self, names: Sequence[str]) -> Target:
        names = list(dict.fromkeys(map(label_name, names)))
        if not all(names) or (len(names) > 1 and not self.tags):
            raise InputError("A label's name cannot be blank, and a text takes several labels only with --tags.")
        return list(names) if self.tags else names[0] if names else NONE_OF_THESE

    def _unchecked(self) -> list[Suspect]:
        answered = {record.text for record in self.file.answers}
        return [one for text, one in (self.suspects or {}).items() if text not in answered]

    def _next_question(self) -> Question | None:
        if self.suspects is not None:
            return next((Question(one.row, "audit") for one in self._unchecked()), None)
        self._take_plan()
        seen = {self.keys[self.rows[record.text]] for record in self.file.records}
        is_random_turn = len(self.file.answers) % _RANDOM_EVERY == _RANDOM_EVERY - 1
        # If she is ahead of the plans, a random row comes instead of a wait.
        queues: dict[Origin, list[int]] = {
            "suggested": [] if is_random_turn else self.plan.rows,
            "random": self.shuffled,
        }
        questions = (Question(row, origin) for origin in queues for row in queues[origin] if self.keys[row] not in seen)
        return next(questions, None)

    def _plan_ahead(self) -> None:
        for waiting in self.next_plan:
            waiting.cancel()  # unless it is under way
        self.next_plan = [one for one in self.next_plan if not one.cancelled()]
        self.next_plan.append(self.planner.submit(self._planned, self.file.records))

    def _take_plan(self) -> None:
        while self.next_plan and self.next_plan[0].done():
            self.plan = self.next_plan.pop(0).result()

    def _planned(self, records: list[Record]) -> Plan:
        def targets(some: Sequence[Record]) -> dict[int, Target]:
            return {self.rows[record.text]: record.target for record in some if record.target is not None}

        def guesser(some: Sequence[Record]) -> Guesser:
            return Guesser(self.pool.vectors, targets(some), self.named, self.tags)

        if self.suspects is not None:
            return Plan(guesser(records), [], None)
        # The random rows steer neither the choice of the others nor the guesses that they judge.
        drawn, others = ([one for one in records if (one.origin == "random") == kind] for kind in (True, False))
        recent, judged = int(_RECENT_SHARE * len(others)), guesser(others)
        seen = [self.rows[record.text] for record in others]
        return Plan(
            guesser(records),
            choose(self.pool, judged, self.named, seen, _PLANNED_ROWS, self.seed),
            estimate_of(self.pool.vectors, targets(drawn), judged, guesser(others[: len(others) - recent]), recent),
        )


def _first_by_text(suspects: Sequence[Suspect], pool: Pool) -> dict[str, Suspect]:
    """One answer settles every copy of a text."""
    found: dict[str, Suspect] = {}
    for suspect in suspects:
        found.setdefault(pool.texts[suspect.row], suspect)
    return found
