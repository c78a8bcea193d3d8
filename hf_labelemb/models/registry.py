"""The architectures, and what each can do. An entry here enrols one in the Auto classes, the CLI and the tests."""

import inspect
import sys
from dataclasses import dataclass

import transformers

from .base import LabelEmbeddingModel
from .configuration import LabelEmbeddingConfig
from .errors import InputError, quoted
from .modeling_exam import ExamForSequenceClassification
from .modeling_laco import LacoForSequenceClassification
from .modeling_leam import LeamForSequenceClassification
from .modeling_mthia import MtHiaForSequenceClassification
from .modeling_mtle import MtleForSequenceClassification
from .modeling_order import OrderEmbeddingForSequenceClassification
from .modeling_order_pairs import OrderEmbeddingForEntailment, OrderEmbeddingForHypernyms
from .modeling_order_retrieval import OrderEmbeddingForRetrieval
from .zoo_model import ZooModel


@dataclass(frozen=True)
class Architecture:
    """`preset` is the one that `auto` stands for; `edits_labels` holds where the model `matches_by_cosine`."""

    model_class: type[LabelEmbeddingModel]
    title: str
    paper_url: str
    use: str
    preset: str | None = None
    edits_labels: bool = False

    @property
    def config_class(self) -> type[LabelEmbeddingConfig]:
        return self.model_class.config_class

    @property
    def features_class(self) -> type[LabelEmbeddingModel]:
        """What `AutoModel` loads."""
        name = self.model_class.__name__.replace("ForSequenceClassification", "Model")
        return getattr(sys.modules[self.model_class.__module__], name)

    @property
    def name(self) -> str:
        return self.config_class.model_type

    @property
    def description(self) -> str:
        """The paper, its equations and our departures: the docstring of the model class, up to its example."""
        return inspect.cleandoc(self.model_class.__doc__ or "").partition("\n\nExample:")[0]


ARCHITECTURES = {
    entry.name: entry
    for entry in (
        Architecture(
            LeamForSequenceClassification,
            "LEAM",
            "https://arxiv.org/abs/1805.04174",
            "speed, word-level evidence",
            preset="fast",
            edits_labels=True,
        ),
        Architecture(
            ExamForSequenceClassification,
            "EXAM",
            "https://arxiv.org/abs/1811.09386",
            "training with no pretrained vectors",
            preset="fast",
        ),
        Architecture(
            MtleForSequenceClassification,
            "MTLE",
            "https://arxiv.org/abs/1710.07210",
            "few-shot, zero-shot, changing labels, many tasks",
            edits_labels=True,
        ),
        Architecture(
            LacoForSequenceClassification,
            "LACO",
            "https://arxiv.org/abs/2106.03103",
            "several tags on one short text",
            preset="accurate",
        ),
        Architecture(
            MtHiaForSequenceClassification,
            "MT-HIA",
            "https://www.ijcai.org/proceedings/2019/495",
            "many related tasks",
            preset="fast",
        ),
        Architecture(
            OrderEmbeddingForSequenceClassification,
            "Order embeddings",
            "https://arxiv.org/abs/1511.06361",
            "taxonomies",
            preset="fast",
        ),
    )
}
"""The six systems by name, such as `leam`. Each entry has its `model_class` and its `config_class`."""
MODEL_CLASSES: list[type[ZooModel]] = [entry.model_class for entry in ARCHITECTURES.values()]
MODEL_CLASSES += [entry.features_class for entry in ARCHITECTURES.values()]
MODEL_CLASSES += [OrderEmbeddingForHypernyms, OrderEmbeddingForEntailment, OrderEmbeddingForRetrieval]


def architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise InputError(f"There is no architecture {name!r}. Choose from {quoted(ARCHITECTURES)}.")
    return ARCHITECTURES[name]


def register(model_class: type[ZooModel]) -> None:
    """Make the Auto classes load this model, and make it save with its code."""
    config_class = model_class.config_class
    transformers.AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
    for auto_class in model_class.auto_classes:
        getattr(transformers, auto_class).register(config_class, model_class)
    config_class.register_for_auto_class()
    model_class.register_for_auto_class(model_class.auto_classes[0])
