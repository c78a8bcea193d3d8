"""A pool's part in `fit`: its teacher's answers as training rows, whether they help, and what they were."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.configuration import PoolRecord
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.packed import Packed
from hf_labelemb.training.calibrate import HeldOutScores
from hf_labelemb.training.job import Job
from hf_labelemb.training.noise import Noise
from hf_labelemb.training.pool import Pool, distinct_texts
from hf_labelemb.training.teachers import Lesson, ModelTeacher, NeighbourTeacher, Teacher

logger = logging.getLogger(__name__)

_FEW_ROWS_PER_LABEL = 12
_LISTED_LABELS, _TYPICAL_TEXTS, _SHOWN_CHARACTERS = 200, 2, 90


class Lessons:
    """What a teacher makes of a `pool`. `task_ids` are the tasks that still learn from it."""

    teacher: Teacher

    def __init__(self, pool: Pool) -> None:
        self.pool, self.task_ids = pool, list(range(len(pool.label_set.tasks)))
        self.latest: list[Lesson] = []

    def appoint_teacher(self, job: Job, rows: np.ndarray) -> None:
        """Set the teacher up, unless that is done. It may train on the job's labelled `rows`, and on no others."""
        if not hasattr(self, "teacher"):
            saved = self.pool.teacher
            self.teacher = ModelTeacher(self.pool, saved) if saved else NeighbourTeacher(self.pool, job, rows)

    @property
    def title(self) -> str:
        """Names a training, and with that its checkpoints, so it changes when a task is left out."""
        is_for_all = len(self.task_ids) == len(self.pool.label_set.tasks)
        return "with the pool" if is_for_all else f"with the pool for {len(self.task_ids)} of the tasks"

    def added_to(self, training: TokenDataset, tokens: Packed, step: int = 1) -> TokenDataset:
        """The `training` rows and the pool, labelled by a teacher that knows of no other labelled row.

        Args:
            training: labelled rows.
            tokens: the pool's texts.
            step: 1 for every text, 2 for every second one, and so on.
        """
        labelled, taught = training.by_task(), training
        self.latest = [self.teacher.lesson(task_id, labelled.get(task_id)) for task_id in self.task_ids]
        for task_id, lesson in zip(self.task_ids, self.latest, strict=True):
            taught = taught.with_soft_rows(tokens, task_id, lesson.targets(), torch.ones(len(tokens)))
        items = torch.arange(len(taught))
        taught = taught.take(items[(items < len(training)) | (items % step == 0)])
        if isinstance(training.noise, Noise):
            taught = replace(taught, noise=training.noise.with_more(self.pool.texts * len(self.task_ids)))
        return taught

    def keep_helped(self, taught: HeldOutScores, alone: HeldOutScores, everything: TokenDataset) -> bool:
        """Stop teaching the tasks that the pool does not help.

        Args:
            taught: held-out rows, as read by models that learned from the pool.
            alone: the same rows, as read by models that did not.
            everything: all labelled rows.

        Returns:
            Whether the pool helps every task that it was tried on.
        """
        tasks, tried, labelled = self.pool.label_set.tasks, list(self.task_ids), everything.by_task()
        for task_id in tried:
            if (task := tasks[task_id]).name not in alone.parts:
                if task_id in labelled:
                    logger.warning(f"With no validation rows, whether the pool helps {task.name!r} is not checked.")
                continue
            with_pool, without = _hits(taught, task.name), _hits(alone, task.name)
            gains, counts = with_pool - without, labelled[task_id].label_counts(task_id)
            # With few rows a pool usually helps and the check is rough, so it has the benefit of the doubt.
            is_needed = len(labelled[task_id]) < _FEW_ROWS_PER_LABEL * len(task.labels) or not counts.all()
            doubt = math.sqrt(gains.square().sum())  # the standard error of the summed gain
            helps = gains.sum() >= -doubt / 2 if is_needed else gains.sum() > doubt
            measure = "share of right tags among the best" if task.multi_label else "accuracy"
            found = (
                f"on {len(gains):,} labelled rows that were held out, the {measure} is {with_pool.mean():.1%} with it "
                f"and {without.mean():.1%} without"
            )
            of_task = f" for {task.name!r}" if len(tasks) > 1 else ""
            if helps:
                logger.info(f"The pool is used{of_task}: {found}.")
            else:
                logger.warning(f"The pool is left out{of_task}, as it shows no clear gain: {found}.")
                self.task_ids.remove(task_id)
        return self.task_ids == tried

    def record(self) -> PoolRecord:
        """The last lessons in numbers, for the saved model. It holds no text."""
        count, shares, strays = len(self.pool.texts), {}, {}
        for lesson in self.latest:
            sizes = (_members(lesson).sum(0) / count).round(4).tolist()
            shares[lesson.task.name] = dict(zip(lesson.task.names, sizes, strict=True))
            strays[lesson.task.name] = round(float((~_members(lesson).any(1)).mean()), 4)
        return {"texts": count, "teacher": self.teacher.name, "shares": shares, "strays": strays}

    def report(self, in_full: bool) -> None:
        """Say which texts and labels found no match, and `in_full` each label's share and typical texts."""
        for lesson in self.latest:
            members, names = _members(lesson), lesson.task.names
            of_task = f" of {lesson.task.name!r}" if len(self.pool.label_set.tasks) > 1 else ""
            sizes, strays = members.sum(0), int((~members.any(1)).sum())
            logger.info(f"The teacher labelled {len(members) - strays:,} texts; {strays:,} fit no label{of_task}.")
            largest = np.argsort(-sizes, kind="stable")[: min(_LISTED_LABELS, np.count_nonzero(sizes))]
            for label in largest if in_full else ():
                sureness = lesson.probabilities[:, label] * lesson.belonging * members[:, label]
                surest = np.argsort(-sureness, kind="stable")[: min(_TYPICAL_TEXTS, sizes[label])]
                texts = "".join(f"\n        {self.pool.texts[row][:_SHOWN_CHARACTERS]!r}" for row in surest)
                logger.info(f"{sizes[label] / len(members):6.1%}  {names[label]}{texts}")
            if empty := [name for name, size in zip(names, sizes, strict=True) if not size]:
                logger.warning(
                    f"No unlabelled text got the label {quoted(empty)}{of_task}. If some should, describe it in their "
                    "words, or label a few of them."
                )


def lessons_for(job: Job) -> Lessons | None:
    """The lessons of the job's pool; None if it has no texts to learn from."""
    if job.pool is None:
        return None
    # A model that had trained on the texts that it is scored on would look better than it is.
    pool = replace(job.pool, texts=distinct_texts(job.pool.texts, job.validation.texts if job.validation else ()))
    if pool.texts:
        return Lessons(pool)
    if not job.examples.texts:
        raise InputError("Every unlabelled text is among the validation rows, so there is nothing to learn from.")
    logger.warning("Every unlabelled text is among the labelled rows, so the pool adds nothing.")
    return None


def _members(lesson: Lesson) -> np.ndarray:
    """Which texts the teacher gives each label, [N, K]."""
    if lesson.task.multi_label:
        return lesson.targets().numpy() > 0.5
    is_best = np.arange(len(lesson.task.labels)) == lesson.probabilities.argmax(1)[:, None]
    return is_best & (lesson.belonging > 0.5)[:, None]


def _hits(held_out: HeldOutScores, task: str) -> Tensor:
    """For each held-out row with n labels, the share of its n best-scored ones that are right."""
    items, readings = held_out.of_task(task)
    gold, ranks = items.gold, readings.logits.argsort(1, descending=True).argsort(1)
    is_known = gold.ids < ranks.shape[1]
    is_hit = is_known & (ranks[gold.segment_ids, gold.ids * is_known] < gold.lengths[gold.segment_ids])
    return (gold.sum(is_hit.float()) / gold.lengths)[gold.lengths > 0]
