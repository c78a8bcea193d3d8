"""Teachers, which label a pool: a saved model, or a frozen sentence encoder with the labels' words and rows."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from sklearn.preprocessing import normalize
from transformers.utils import cached_file

from hf_labelemb.data.examples import Examples
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.models.configuration import RANDOM_ENCODER
from hf_labelemb.models.label_set import Task
from hf_labelemb.models.label_vectors import FRAMES
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training.pool import Pool, teachers_task
from hf_labelemb.training.propagation import Seeds, Space, belonging_of, label_probabilities, tag_probabilities
from hf_labelemb.training.sentence_vectors import SentenceEncoder, progress_bar
from hf_labelemb.training.settings import Settings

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

    def __init__(self, pool: Pool, examples: Examples, settings: Settings) -> None:
        texts = examples.texts + pool.texts
        embed = SentenceEncoder(settings.teacher_encoder or _if_it_reads_sentences(settings.encoder), texts)
        self.name, self.label_set, self.first = embed.name, pool.label_set, len(examples.texts)
        self.space = Space(embed(texts))
        meanings = [label.meaning for task in pool.label_set.tasks for label in task.labels]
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
        belonging = belonging_of(self.space, seeds)
        if task.multi_label:
            probabilities = tag_probabilities(self.space, seeds)
        else:
            probabilities = label_probabilities(self.space, seeds, belonging)
        return Lesson(task, probabilities[self.first :], belonging[self.first :])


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


def teacher_of(pool: Pool, examples: Examples, settings: Settings) -> Teacher:
    return ModelTeacher(pool, pool.teacher) if pool.teacher else NeighbourTeacher(pool, examples, settings)


def _if_it_reads_sentences(encoder: str | None) -> str | None:
    """The student's encoder serves the teacher too, unless it is only a table of words."""
    if encoder is None or encoder == RANDOM_ENCODER or Path(encoder).expanduser().is_file():
        return None
    try:
        stored = json.loads(Path(cached_file(str(Path(encoder).expanduser()), "config.json")).read_bytes())
    except (OSError, ValueError, TypeError):
        return encoder  # loading it will say what is wrong
    return None if stored.get("model_type") == "model2vec" else encoder
