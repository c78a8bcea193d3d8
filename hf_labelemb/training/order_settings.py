"""The settings of the hypernym, entailment and retrieval models. docs/order.md describes each one."""

from typing import Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt

from hf_labelemb.models.errors import InputError
from hf_labelemb.models.modeling_order_pairs import OrderEntailmentConfig, OrderHypernymsConfig
from hf_labelemb.models.modeling_order_retrieval import OrderRetrievalConfig
from hf_labelemb.models.order_points import OrderPointsConfig
from hf_labelemb.training.settings import CommonSettings, given_preset, over_preset, read_presets


class OrderSettings(CommonSettings):
    """Each model has a subclass, so it refuses the settings of the others."""

    config_class: ClassVar[type[OrderPointsConfig]]

    @classmethod
    def resolve(cls, given: dict[str, Any]) -> Self:
        """Lay `given` over its preset, and check every key and value."""
        name, preset = cls.config_class.model_type, given_preset(given)
        if given.get("architecture", name) != name:
            raise InputError(f"These settings are for {given['architecture']!r}, not {name}. Leave `architecture` out.")
        preset = "fast" if preset == "auto" else preset
        recipe = read_presets("order_presets.yaml")[cls._recipe_name(preset, given)]
        return over_preset(given, preset, recipe, cls.config_class, cls)

    @classmethod
    def _recipe_name(cls, preset: str, given: dict[str, Any]) -> str:
        return preset


class HypernymSettings(OrderSettings):
    config_class = OrderHypernymsConfig

    closure: bool = True
    table_scale: PositiveFloat | None = None
    negatives: PositiveInt = 1
    child_share: float = Field(0.5, ge=0, le=1)
    filter_negatives: bool = True
    refit: bool | None = None

    @classmethod
    def _recipe_name(cls, preset: str, given: dict[str, Any]) -> str:
        return "fast-text" if (preset, given.get("term_encoder")) == ("fast", "text") else preset

    @property
    def reads_text(self) -> bool:
        return self.model.get("term_encoder") == "text"


class EntailmentSettings(OrderSettings):
    config_class = OrderEntailmentConfig


class RetrievalSettings(OrderSettings):
    config_class = OrderRetrievalConfig

    image_encoder: str = "facebook/dinov2-small"
