"""The file that `labelemb label` writes: a JSON row for each labelled text, in a form that `train` reads."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from hf_labelemb.data.examples import Target
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.atomic import output_file

NONE_OF_THESE = "none of these"
Origin = Literal["given", "suggested", "random", "audit"]


class Record(BaseModel):
    """A row of the file. `origin` says why the text was shown; `given` ones came with their label.

    `answer` is `ignore` for a skipped text, which the table reader then leaves out, as it does for Prodigy's files.
    """

    model_config = ConfigDict(extra="allow", frozen=True)  # keys that the owner has added stay

    text: str
    label: str | None = None
    labels: list[str] | None = None
    answer: Literal["accept", "ignore"]
    origin: Origin

    @classmethod
    def of(cls, text: str, target: Target, origin: Origin) -> "Record":
        """With no `target`, the text is skipped."""
        if isinstance(target, list):
            return cls(text=text, labels=target, answer="accept", origin=origin)
        return cls(text=text, label=target, answer="ignore" if target is None else "accept", origin=origin)

    @property
    def target(self) -> Target:
        return self.label if self.labels is None else self.labels

    @cached_property
    def line(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


class AnswerFile:
    """The labels that came with the data, and over them a person's answers. Each change is on disk when it returns.

    Args:
        path: the file, which is read if it exists.
        given: the labelled rows of the data. Where the file has such a text already, the file counts.
        tags: whether a text may have any number of labels, even if no row says so yet.
    """

    def __init__(self, path: Path, given: Iterable[Record] = (), tags: bool = False) -> None:
        self.path, stored = path, _read(path)
        self.answers = [record for record in stored if record.origin != "given"]
        self.given = [record for record in stored if record.origin == "given"]
        present = {record.text for record in self.given}
        self.given += [record for record in given if record.text not in present]
        kinds = {record.labels is not None for record in self.records if record.target is not None}
        self.tags = tags or True in kinds
        if self.tags and False in kinds:
            raise InputError(
                f"{path} was begun with one label for each text, and cannot take tags. Choose another --out."
            )

    @property
    def records(self) -> list[Record]:
        """The rows of the file."""
        return self._under(self.answers)

    def add(self, record: Record) -> None:
        self._write([*self.answers, record])

    def undo(self) -> Record:
        """Take the last answer back, and return it."""
        *earlier, last = self.answers
        self._write(earlier)
        return last

    def _under(self, answers: list[Record]) -> list[Record]:
        replaced = {record.text for record in answers if record.target is not None}
        return [record for record in self.given if record.text not in replaced] + answers

    def _write(self, answers: list[Record]) -> None:
        # The whole file is replaced, so that a kill never leaves half a line.
        with output_file(self.path, overwrite=True) as file:
            file.writelines(record.line for record in self._under(answers))
        self.answers = answers


def _read(path: Path) -> list[Record]:
    records = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), start=1):
        try:
            records += [Record.model_validate_json(line)] if line.strip() else []
        except ValidationError:
            raise InputError(
                f"{path}, row {number} is not an answer of `labelemb label`. Mend that row, or choose another --out."
            ) from None
    return records
