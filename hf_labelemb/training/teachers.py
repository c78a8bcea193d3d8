"""Teachers, which label a pool: a saved model, or a sentence encoder with the labels' words and rows."""

import logging
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from sklearn.preprocessing import normalize

from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.label_set import Task
from hf_labelemb.models.label_vectors import FRAMES
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.job import Job
from hf_labelemb.training.label_edits import words_of
from hf_labelemb.training.pool import Pool, teachers_task
from hf_labelemb.training.propagation import Seeds, Space, label_probabilities, nearness_of, tag_probabilities
from hf_labelemb.training.sentence_vectors import progress_bar
from hf_labelemb.training.teaching_encoder import teaching_encoder

logger = logging.getLogger(__name__)

_TEXTS_PER_STEP = 1024  # of a saved teacher's progress bar
_ABSTAINED_BELONGING = 0.25  # a model also abstains on hard texts, whose best label is still worth learning


@dataclass(frozen=True)
class Lesson:
    """A teacher's answers for the N texts of a pool and one task."""

    task: Task
    probabilities: np.ndarray  # [N, K]
    belonging: np.ndarray  # [N]; from 0 for a stray, which fits no label, to 1

    def targets(self) -> torch.Tensor:
        """What a student learns, [N, K]. A stray has no tags, or all labels alike, which makes a model abstain."""
        of_strays = 0 if self.task.multi_label else 1 / len(self.task.labels)
        belonging = self.belonging[:, None]
        return torch.from_numpy(belonging * self.probabilities + (1 - belonging) * of_strays).float()


class Teacher(Protocol):
    name: str

    def lesson(self, task_id: int, labelled: TokenDataset | None) -> Lesson:
        """Label the pool for one task, knowing of that task's labelled rows only the `labelled` ones."""


class NeighbourTeacher:
    """Spreads the labels from their words and rows through the pool. It embeds each text once, for all lessons."""

    def __init__(self, pool: Pool, job: Job, rows: np.ndarray) -> None:
        texts = job.examples.texts + pool.texts
        embed = teaching_encoder(job, rows, texts)
        self.name, self.label_set, self.first = embed.name, pool.label_set, len(job.examples.texts)
        self.space = Space(embed(texts))
        meanings = [words for task in pool.label_set.tasks for words in words_of(task.labels)]
        framed = embed([frame.format(meaning) for frame in FRAMES for meaning in meanings])
        has_words = np.array(list(map(bool, meanings)))
        self.names = normalize(framed.reshape(len(FRAMES), len(meanings), -1).sum(0)) * has_words[:, None]

    def lesson(self, task_id: int, labelled: TokenDataset | None) -> Lesson:
        task, names = self.label_set.tasks[task_id], self.names[self.label_set.rows(task_id)]
        if labelled is None:
            seeds = Seeds(names, np.empty(0, int), np.empty((0, len(names)), np.float32), np.empty(0))
        else:
            targets = np.zeros((len(labelled), len(names)), np.float32)
            targets[labelled.gold.segment_ids.numpy(), labelled.gold.ids.numpy()] = 1
            seeds = Seeds(names, labelled.rows.numpy(), targets, labelled.row_weights().numpy())
        nearness = nearness_of(self.space, seeds)
        if task.multi_label:
            probabilities = tag_probabilities(self.space, seeds)
        else:
            probabilities = label_probabilities(self.space, seeds, nearness)
        return Lesson(task, probabilities[self.first :], nearness.belonging[self.first :])


class ModelTeacher:
    """Gives the answers of a trained model."""

    name = "a saved model"

    def __init__(self, pool: Pool, predictor: Predictor) -> None:
        logger.info(f"The teacher reads {len(pool.texts):,} texts.")
        self.lessons = [self._answers(pool, predictor, task) for task in pool.label_set.tasks]

    @staticmethod
    def _answers(pool: Pool, predictor: Predictor, task: Task) -> Lesson:
        known = predictor.model.config.label_set
        own = teachers_task(known, task.name, len(pool.label_set.tasks))
        columns, probabilities, abstained = [own.positions[name] for name in task.names], [], []
        with progress_bar() as progress:
            for first in progress.track(range(0, len(pool.texts), _TEXTS_PER_STEP), description="Reading"):
                texts = pool.texts[first : first + _TEXTS_PER_STEP]
                for batch in predictor.batch_predictions(texts, known.task_id(own.name)):
                    probabilities.append(np.asarray(batch.probabilities.tolist(), np.float32)[:, columns])
                    abstained += batch.abstained.tolist()
        chosen = np.concatenate(probabilities)
        # Where the student has only some of the teacher's labels, texts of the others are strays.
        belonging = np.where(abstained, _ABSTAINED_BELONGING, 1) * (1 if task.multi_label else chosen.sum(1))
        return Lesson(task, chosen if task.multi_label else normalize(chosen, norm="l1"), belonging)

    def lesson(self, task_id: int, labelled: TokenDataset | None) -> Lesson:
        return self.lessons[task_id]
