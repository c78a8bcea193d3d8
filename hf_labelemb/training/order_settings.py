"""The settings of the hypernym, entailment and retrieval models."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import Field, PositiveFloat, PositiveInt

from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.order_points import OrderPointsConfig
from hf_labelemb.training.settings import PRESETS, Settings, checked, refuse_unknown, with_exact_epochs

# The classifiers' settings that also mean something here.
_SHARED = """
    preset architecture seed encoder encoder_layers freeze_word_embeddings encoder_dropout min_word_rows epochs
    min_steps batch_size gradient_accumulation_steps learning_rate encoder_learning_rate table_learning_rate
    weight_decay schedule warmup_share max_grad_norm precision checkpoint_steps validation_share
""".split()  # noqa: SIM905
_OWN = {
    "order-hypernyms": ["closure", "table_scale", "negatives", "child_share", "filter_negatives", "refit"],
    "order-entailment": [],
    "order-retrieval": ["image_encoder"],
}


class OrderSettings(Settings):
    """docs/order.md describes each one."""

    closure: bool = True
    table_scale: PositiveFloat | None = None
    negatives: PositiveInt = 1
    child_share: float = Field(0.5, ge=0, le=1)
    filter_negatives: bool = True
    image_encoder: str = "facebook/dinov2-small"

    def flat(self) -> dict[str, Any]:
        return self.model_dump(include={*_SHARED, *_OWN[self.architecture]}) | self.model


@cache
def _presets() -> dict[str, Any]:
    return yaml.safe_load((files(__package__) / "order_presets.yaml").read_text("utf-8"))


def resolve_order(given: dict[str, Any], config_class: type[OrderPointsConfig]) -> Any:
    """Lay `given` over its preset, and check every key and value. Returns `OrderSettings`."""
    name, preset = config_class.model_type, given.get("preset") or "auto"
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from {quoted(PRESETS)}.")
    if given.get("architecture", name) != name:
        raise InputError(f"These settings are for {given['architecture']!r}, not {name}. Leave `architecture` out.")
    refuse_unknown(given, [*_SHARED, *_OWN[name], *config_class.settings()], name)
    preset = "fast" if preset == "auto" else preset
    values = _presets()[name]["fast-text" if (preset, given.get("term_encoder")) == ("fast", "text") else preset]
    values = values | with_exact_epochs(given)
    return checked(values | {"preset": preset, "architecture": name}, config_class, OrderSettings)
