"""`TextClassifier`: the scikit-learn estimator in front of everything else."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from huggingface_hub import CommitInfo
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import MultiLabelBinarizer

from hf_labelemb.cards.details import describe
from hf_labelemb.data.inputs import as_examples, as_texts, flag_count, with_given_parents, with_weights
from hf_labelemb.data.texts import as_list, label_name
from hf_labelemb.evaluation.assess import assess
from hf_labelemb.hub.publish import Destination, publish
from hf_labelemb.models.answers import Answer
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.explanation import Explanation
from hf_labelemb.models.label_set import DEFAULT_TASK, Task
from hf_labelemb.persistence.loading import load_classifier, quiet_transformers
from hf_labelemb.persistence.saving import save_folder
from hf_labelemb.runtime.devices import Device, using_device
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.training import label_edits
from hf_labelemb.training.job import plan, plan_with_pool
from hf_labelemb.training.label_edits import Labels, as_labels
from hf_labelemb.training.pool import Unlabelled
from hf_labelemb.training.settings import resolve
from hf_labelemb.training.stored_parameters import PARAMETERS, parameters_for

_SETTING = "settings__"


def _as_unlabelled(texts: Any, teacher: Predictor | None = None) -> Unlabelled:
    if isinstance(texts, str | Path):
        raise InputError(f"unlabelled takes a list of texts, not the one value {str(texts)[:60]!r}.")
    return Unlabelled(as_texts(texts), teacher)


class TextClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier that knows what its labels mean. It is a scikit-learn estimator.

    Args:
        preset: `auto`, `fast`, `accurate` or `paper`.
        architecture: one of those that `labelemb list` shows. The default depends on the preset.
        encoder: a transformers or model2vec model, a GloVe or word2vec text file, or `random`.
        settings: any of the settings in docs/settings.md. The other arguments win over them.
        seed: the same seed on the same data and machine gives the same model. By default it is 0.
        device: `cpu`, `cuda` or `mps`. By default a GPU is used where there is one.

    Example:
        >>> from hf_labelemb import TextClassifier
        >>> texts = ["I was charged twice.", "Please refund me.", "The app crashes.", "I cannot log in."]
        >>> classifier = TextClassifier("fast").fit(texts, ["billing", "billing", "technical", "technical"])
        >>> classifier.predict(["When do I get my refund?"]).tolist()
        ['billing']
    """

    _flag_count = 0  # the columns of the indicator matrix that `fit` was given, if it was given one

    def __init__(
        self,
        preset: str = "auto",
        architecture: str | None = None,
        encoder: str | None = None,
        settings: dict[str, Any] | None = None,
        seed: int | None = None,
        device: Device = None,
    ) -> None:
        self.preset, self.architecture, self.encoder = preset, architecture, encoder
        self.settings, self.seed, self.device = settings, seed, device

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments of this estimator.

        Args:
            deep: whether to list each of `settings` too, as `settings__NAME`.

        Returns:
            The values by name.
        """
        nested = self.settings.items() if deep and isinstance(self.settings, Mapping) else ()
        return super().get_params(deep=False) | {f"{_SETTING}{name}": value for name, value in nested}

    def set_params(self, **params: Any) -> Self:
        """Change arguments for the next `fit`. A trained model stays as it is until then.

        Args:
            **params: arguments of the class, or single settings as in `settings__epochs=5`.

        Returns:
            This classifier.
        """
        nested = {name.removeprefix(_SETTING): params.pop(name) for name in list(params) if name.startswith(_SETTING)}
        super().set_params(**params)
        if nested:
            self.settings = {**(self.settings or {}), **nested}  # a copy: the caller's dict stays as it is
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.classifier_tags.multi_label = True, False, True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    @property
    def predictor(self) -> Predictor:
        """The model with its tokenizer and runtime. Raises `NotFittedError` if there is none yet."""
        try:
            return self._predictor
        except AttributeError:
            message = "This TextClassifier has no model yet: use fit, from_pretrained or zero_shot."
            raise NotFittedError(message) from None

    @property
    def model(self) -> LabelEmbeddingModel:
        """The transformers model."""
        return self.predictor.model

    @property
    def tokenizer(self) -> Any:
        """The model's transformers tokenizer."""
        return self.predictor.tokenizer

    @property
    def tasks_(self) -> list[str]:
        """The names of the model's tasks."""
        return list(self.model.config.label_set.task_names)

    @property
    def classes_(self) -> np.ndarray:
        """The labels of the default task, in the order of the columns of `predict_proba`."""
        return self.classes()

    @property
    def _flag_columns(self) -> list[int] | None:
        """If `fit` was given an indicator matrix: the column of each tag, for as long as every tag has one."""
        task = self._task(None)
        fits = self._flag_count and task.value_type == "int" and set(task.values) <= set(range(self._flag_count))
        return task.values if fits else None

    def _in_flag_columns(self, values: np.ndarray, task: str | None = None) -> np.ndarray:
        """Values [rows, labels], with zeros for any column of the indicator matrix that held no 1."""
        if not self._flag_count or (columns := self._flag_columns) is None or self._task(task) is not self._task(None):
            return values
        widened = np.zeros((len(values), self._flag_count), values.dtype)
        widened[:, columns] = values
        return widened

    def classes(self, task: str | None = None) -> np.ndarray:
        """The labels of a task.

        Args:
            task: the task to answer; by default the first.

        Returns:
            An array in the order of the columns of `predict_proba`.
        """
        if self._flag_columns is not None and self._task(task) is self._task(None):
            return np.arange(self._flag_count)
        return self.predictor.runtime.classes(task)

    @property
    def label_embeddings_(self) -> np.ndarray:
        """A vector for each of `classes_`."""
        config = self.model.config
        vectors = self.model.label_vectors[config.label_set.rows(config.task_id())].numpy(force=True).copy()
        return self._in_flag_columns(vectors.T).T

    def _task(self, name: str | None) -> Task:
        return self.model.config.label_set.tasks[self.model.config.task_id(name)]

    def _given_settings(self) -> dict[str, Any]:
        """`settings`, under those of the other arguments that are not at their defaults."""
        if not isinstance(self.settings, Mapping | None):
            raise InputError(f"settings must be a dict such as {{'epochs': 5}}, not {self.settings!r:.60}.")
        arguments = {name: getattr(self, name) for name in PARAMETERS}
        given = {**(self.settings or {}), **{key: one for key, one in arguments.items() if one not in ("auto", None)}}
        return {key: str(value) if isinstance(value, Path) else value for key, value in given.items()}

    def fit(
        self,
        texts: Any,
        labels: Any,
        validation: tuple[Any, ...] | None = None,
        descriptions: Mapping[Any, str] | None = None,
        tasks: Any = None,
        groups: Any = None,
        parents: Any = None,
        sample_weight: Any = None,
        unlabelled: Any = None,
        teacher: "TextClassifier | str | Path | None" = None,
    ) -> Self:
        """Train a new model.

        Args:
            texts: a list, array, Series or datasets column of strings; or pairs of strings, as tuples or two columns.
            labels: a name or number per text; lists of them, or an indicator matrix, for tags; a dict or DataFrame of
                columns for several tasks.
            validation: `(texts, labels)` or `(texts, labels, tasks)`. Without it, some rows are held out.
            descriptions: what labels mean, by label.
            tasks: the task of each text, or one name for all.
            groups: rows of one group, such as a thread, stay on one side of the held-out split.
            parents: the parent of each label, as a dict; or that of each text's label. For labels written as paths,
                use the setting `path_separator` instead.
            sample_weight: how much each text counts, from 0 up. A weight of 2 is like having the row twice.
            unlabelled: more texts, which a teacher labels for the model to learn from. With them, `texts` and `labels`
                may be empty if there are `descriptions` or a `teacher`.
            teacher: a trained classifier, or its folder or Hub id. By default the labels' words and rows teach.

        Returns:
            This classifier.

        Raises:
            InputError: if a setting or a row cannot be used. The message names it.
        """
        settings = self._given_settings()
        rows = (texts, labels, validation, descriptions, tasks, groups, parents, sample_weight)
        if teacher is not None and unlabelled is None:
            raise InputError("A teacher needs texts to label. Give them as unlabelled=.")
        if isinstance(teacher, str | Path):
            teacher = TextClassifier.from_pretrained(teacher, device=self.device)
        if not isinstance(teacher, TextClassifier | None):
            raise InputError(f"teacher must be a TextClassifier, a folder or a Hub id, not a {type(teacher).__name__}.")
        pool = None if unlabelled is None else _as_unlabelled(unlabelled, teacher.predictor if teacher else None)
        self._train(None, settings, *rows, pool)
        self._flag_count = flag_count(labels) if self._task(None).multi_label else 0
        return self

    def update(
        self,
        texts: Any,
        labels: Any,
        validation: tuple[Any, ...] | None = None,
        descriptions: Mapping[Any, str] | None = None,
        tasks: Any = None,
        groups: Any = None,
        settings: dict[str, Any] | None = None,
        parents: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn new rows, labels and tasks, and keep the rest without its old rows: a hot update.

        Args:
            texts: as for `fit`.
            labels: as for `fit`. They may include new labels.
            validation: rows to fit the decisions on again. Without them, only a large update changes an old task's.
            descriptions: what new labels mean, by label.
            tasks: as for `fit`. A name that the model lacks makes a new task.
            groups: as for `fit`.
            settings: changes to the settings that the model was trained with, such as `epochs`.
            parents: as for `fit`.
            sample_weight: as for `fit`.

        Returns:
            This classifier.

        Raises:
            InputError: if `settings` would change the preset, the encoder or the shape of the model.
        """
        rows = (texts, labels, validation, descriptions, tasks, groups, parents, sample_weight)
        return self._train(self.predictor, settings or {}, *rows)

    def _train(
        self,
        base: Predictor | None,
        settings: dict[str, Any],
        texts: Any,
        labels: Any,
        validation: tuple[Any, ...] | None,
        descriptions: Mapping[Any, str] | None,
        tasks: Any,
        groups: Any,
        parents: Any,
        sample_weight: Any,
        pool: Unlabelled | None = None,
    ) -> Self:
        from hf_labelemb.training.fit import fit  # Trainer takes seconds to import

        names_tasks = tasks is not None or isinstance(labels, Mapping) or hasattr(labels, "columns")
        known = base.model.config.label_set if base and not names_tasks else None
        examples, validation_examples = as_examples(texts, labels, tasks, groups, known), None
        examples = with_weights(with_given_parents(examples, parents, known), sample_weight)
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise InputError("validation must be (texts, labels) or (texts, labels, tasks).")
            their_tasks = validation[2] if len(validation) == 3 else tasks if isinstance(tasks, str) else None
            validation_examples = as_examples(validation[0], validation[1], their_tasks, label_set=known)
        described = [(None, label) for label in as_labels(descriptions or {})]
        job = plan_with_pool(examples, settings, described, pool) if pool else plan(examples, settings, described, base)
        with using_device(base.model.device if base else self.device):
            self._predictor = fit(replace(job, validation=validation_examples))
        return self

    def calibrate(
        self,
        texts: Any,
        labels: Any,
        tasks: Any = None,
        *,
        positive_label: Any = None,
        target_precision: float | None = None,
        target_recall: float | None = None,
    ) -> Self:
        """Fit probabilities, thresholds and abstention to new rows. The weights stay as they are.

        Args:
            texts: at least 20 texts that the model was not trained on, drawn like those that it will meet.
            labels: as for `fit`.
            tasks: as for `fit`.
            positive_label: the label that matters most. Without it, a target is for all answers.
            target_precision: the share of answers that should be right. The model keeps an earlier target.
            target_recall: the share of the texts with `positive_label` that should be found.

        Returns:
            This classifier.
        """
        from hf_labelemb.training.calibrate import recalibrate

        examples = as_examples(texts, labels, tasks, label_set=self.model.config.label_set)
        given = {"positive_label": positive_label, "target_precision": target_precision, "target_recall": target_recall}
        recalibrate(self.predictor, examples, given)
        return self

    def predict(self, texts: Any, task: str | None = None) -> Any:
        """Give each text its best label. This never abstains; `classify` does.

        Args:
            texts: as for `fit`, or one string.
            task: the task to answer; by default the first.

        Returns:
            An array of labels. For tags, a list of lists, or an indicator matrix if `fit` was given one.
        """
        predicted = self.predictor.runtime.predict(texts, task)
        if self._flag_count and self._flag_columns is not None and self._task(task) is self._task(None):
            return MultiLabelBinarizer(classes=range(self._flag_count)).fit_transform(predicted)
        return predicted

    def predict_proba(self, texts: Any, task: str | None = None) -> np.ndarray:
        """Give each text a calibrated probability for each label.

        Args:
            texts: as for `fit`, or one string.
            task: the task to answer; by default the first.

        Returns:
            An array [texts, labels], in the order of `classes`. A row adds up to 1, except for tags.
        """
        return self._in_flag_columns(self.predictor.runtime.predict_proba(texts, task), task)

    def classify(self, texts: Any, task: str | None = None) -> list[Answer]:
        """Answer with the model's thresholds and abstention.

        Args:
            texts: as for `fit`, or one string.
            task: the task to answer; by default the first.

        Returns:
            For each text its `label`, `labels`, `score`, and whether the model `abstained`.
        """
        return self.predictor.runtime.classify(texts, task)

    def explain(self, text: str | tuple[str, str], label: Any = None, task: str | None = None) -> Explanation:
        """Find the words that speak for and against a label.

        Args:
            text: one text, or one pair.
            label: the label to explain; by default the predicted one.
            task: the task to answer; by default the first.

        Returns:
            The label, and `spans` of the text with their weights. A notebook shows it in colour.
        """
        return self.predictor.runtime.explain(as_texts([text])[0] if isinstance(text, tuple) else text, label, task)

    def embed(self, texts: Any, task: str | None = None) -> np.ndarray:
        """Give each text the vector that the model compares with `label_embeddings_`.

        Args:
            texts: as for `fit`, or one string.
            task: the task whose vectors are wanted; by default the first.

        Returns:
            An array [texts, width].
        """
        return self.predictor.runtime.embed(texts, task)

    def evaluate(self, texts: Any, labels: Any, tasks: Any = None) -> dict[str, Any]:
        """Measure the model on labelled rows.

        Args:
            texts: as for `fit`.
            labels: as for `fit`.
            tasks: as for `fit`.

        Returns:
            The metrics of `labelemb evaluate --json`, such as `accuracy` and `macro_f1`.
        """
        return assess(self.predictor, as_examples(texts, labels, tasks, label_set=self.model.config.label_set))[0]

    def score(self, texts: Any, labels: Any, sample_weight: Any = None) -> float:
        """Measure accuracy, as scikit-learn's searches do by default.

        Args:
            texts: as for `fit`.
            labels: as for `fit`.
            sample_weight: how much each text counts. It is not for lists of tags or several tasks.

        Returns:
            The share of right answers; for tags, of texts with exactly the right ones. With several tasks, their mean.
        """
        if self._flag_columns is not None and flag_count(labels):
            return float(super().score(texts, labels, sample_weight))
        if self._task(None).multi_label or len(self.tasks_) > 1:
            if sample_weight is not None:
                raise InputError("sample_weight needs one label for each text, or an indicator matrix.")
            return self.evaluate(texts, labels)["accuracy"]
        return float(super().score(texts, as_list(labels, "labels"), sample_weight))

    def add_labels(
        self,
        labels: Labels,
        examples: Mapping[Any, Any] | None = None,
        task: str | None = None,
        multi_label: bool = False,
    ) -> Self:
        """Add labels with no training. Examples of a label that the model has are learned by a hot update.

        Args:
            labels: names, or descriptions by name.
            examples: texts by label. About five for each work well.
            task: the task to add them to. A name that the model lacks makes a new task: the zero update.
            multi_label: whether a new task's labels are tags.

        Returns:
            This classifier.

        Raises:
            InputError: if the architecture takes no new labels, or a label has neither readable words nor examples.
        """
        from hf_labelemb.training.update import add_or_teach  # Trainer takes seconds to import

        shots = {label_name(name): as_texts(texts) for name, texts in (examples or {}).items()}
        added = as_labels(labels)
        if strangers := shots.keys() - {label.name for label in added}:
            raise InputError(f"There are examples for {quoted(strangers)}, which is not among the labels being added.")
        with using_device(self.model.device):
            self.predictor.model = add_or_teach(self.predictor, added, shots, task, multi_label)
        return self

    def remove_labels(self, labels: Labels, task: str | None = None) -> Self:
        """Remove labels. Their texts then go to the next best label.

        Args:
            labels: their names.
            task: the task that they belong to.

        Returns:
            This classifier.

        Raises:
            InputError: if the task lacks one of them, or too few would be left.
        """
        self.predictor.model = label_edits.remove_labels(self.model, labels, task)
        return self

    def merge_labels(self, labels: Labels, into: Any, task: str | None = None) -> Self:
        """Make several labels one, which takes the texts that any of them took.

        Args:
            labels: the labels that become one.
            into: its name: one of `labels`, another label of the task, or a new name.
            task: the task that they belong to.

        Returns:
            This classifier.
        """
        from hf_labelemb.training.merging import merge_labels

        self.predictor.model = merge_labels(self.predictor, [label.name for label in as_labels(labels)], into, task)
        return self

    def rename_label(self, old: Any, new: Any, task: str | None = None) -> Self:
        """Give a label another name. It keeps all that it has learned.

        Args:
            old: its present name.
            new: a name that the task does not have.
            task: the task that it belongs to.

        Returns:
            This classifier.
        """
        self.predictor.model = label_edits.rename_label(self.model, old, new, task)
        return self

    @classmethod
    @quiet_transformers()
    def zero_shot(
        cls,
        labels: Labels,
        multi_label: bool = False,
        encoder: str | None = None,
        unlabelled: Any = None,
        settings: dict[str, Any] | None = None,
        device: Device = None,
    ) -> Self:
        """A classifier that needs no labelled rows: it knows its labels by their names and descriptions.

        Args:
            labels: names, or descriptions by name.
            multi_label: whether the labels are tags, of which a text may have any number.
            encoder: a transformers model.
            unlabelled: texts like those that it will meet. It trains on them, which takes time and makes it better.
            settings: any of the settings in docs/settings.md. The preset is `accurate`, or with `unlabelled` `auto`.
            device: as for the class.

        Returns:
            The classifier.
        """
        preset = (settings or {}).get("preset", "accurate" if unlabelled is None else "auto")
        classifier = cls(preset, encoder=encoder, settings=settings, device=device)
        if unlabelled is not None:
            pool = replace(_as_unlabelled(unlabelled), multi_label=multi_label)
            described = {label.name: label.description for label in as_labels(labels)}
            no_rows: tuple[Any, ...] = ([], [], None, described, None, None, None, None, pool)
            return classifier._train(None, classifier._given_settings(), *no_rows)
        task = Task(DEFAULT_TASK, as_labels(labels), multi_label)
        with using_device(device):
            classifier._predictor = Predictor(*label_edits.zero_shot_model(task, resolve(classifier._given_settings())))
        return classifier

    @classmethod
    def from_pretrained(cls, source: str | Path, revision: str | None = None, device: Device = None) -> Self:
        """Load a saved model. None of its code is run.

        Args:
            source: a folder or a Hub id.
            revision: a branch, tag or commit of a Hub model.
            device: as for the class.

        Returns:
            The classifier, with the arguments that would train it again.

        Raises:
            InputError: if there is no classifier at `source`, or its files are damaged.
        """
        with using_device(device):
            predictor = load_classifier(source, revision)
        classifier = cls(**parameters_for(predictor.model.config.provenance.get("settings", {})), device=device)
        classifier._predictor = predictor
        return classifier

    def save_pretrained(self, folder: str | Path, **card: Any) -> None:
        """Write a complete Hub repository, replacing a model of hf_labelemb that is already there.

        Args:
            folder: where to write.
            **card: `license`, `language`, `datasets`, `widget` texts and `notes` for the card; the model keeps them.

        Raises:
            InputError: if the folder holds someone else's files under names that a model needs.
        """
        describe(self.model.config, **card)
        save_folder(self.model, self.tokenizer, Path(folder).expanduser())

    def export_stock(self, folder: str | Path, task: str | None = None, overwrite: bool = False) -> None:
        """Write the model's stock twin: a plain BERT repository that needs no code. docs/stock.md describes it.

        Args:
            folder: a new or empty folder, or an earlier twin.
            task: the task that the twin answers.
            overwrite: whether the folder may hold other files.

        Raises:
            InputError: if a stock BERT cannot compute this model. The message says how to train one that it can.
        """
        self._twin(task).write(Path(folder).expanduser(), overwrite)

    def _twin(self, task: str | None) -> Any:
        from hf_labelemb.persistence.stock_export import Twin  # ONNX takes a while to import

        return Twin.of(self.model, self.tokenizer, task)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        tag: str | None = None,
        token: str | None = None,
        stock: bool = False,
        task: str | None = None,
        **card: Any,
    ) -> CommitInfo:
        """Publish what `save_pretrained` writes, in one commit.

        Args:
            repo_id: the repository, as org/name.
            private: whether a new repository is private.
            tag: a tag for the commit, to come back to.
            token: a Hub token that may write; by default the one that you logged in with.
            stock: publish what `export_stock` writes instead.
            task: the task that the stock twin answers.
            **card: as for `save_pretrained`.

        Returns:
            The commit.
        """
        if task and not stock:
            raise InputError("task goes with stock=True. A model is published with all its tasks.")
        destination = Destination(repo_id, private, tag, token, kind="twin" if stock else "model")
        describe(self.model.config, **card)
        return publish(self.model, self.tokenizer, destination, twin=self._twin(task) if stock else None)
