"""Text classifiers that know what their labels mean. Importing this registers them with the Auto classes."""

import importlib
import logging
import sys
from typing import Any

from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label, LabelSet, Task
from hf_labelemb.models.registry import ARCHITECTURES, MODEL_CLASSES, register

# Imported on first use: loading a model should not wait for Trainer, scikit-learn or evaluate.
_LAZY = {
    "TextClassifier": "classifier",
    "LabelEmbeddingTrainer": "training.trainer",
    "LabelEmbeddingPipeline": "models.pipelines",
    "MultiTaskBatchSampler": "training.sampler",
    "SingleLabelMetrics": "evaluation.metrics",
    "MultiLabelMetrics": "evaluation.metrics",
    "metrics_for": "evaluation.metrics",
}
_CLASSES = {each.__name__: each for model in MODEL_CLASSES for each in (model, model.config_class)}
__all__ = ["ARCHITECTURES", "InputError", "Label", "LabelSet", "Task"]
__all__ += [*_LAZY, *_CLASSES]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in _CLASSES:
        return _CLASSES[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _StandardError(logging.Handler):
    """Shows our messages unless the application has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(record.getMessage(), file=sys.stderr)


logging.getLogger(__name__).addHandler(_StandardError())
logging.getLogger(__name__).setLevel(logging.INFO)
for _model_class in MODEL_CLASSES:
    register(_model_class)
