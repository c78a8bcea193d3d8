"""The zoo: each YAML file here is a recipe, named by the file."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from hf_labelemb.models.errors import InputError, quoted


class HubData(BaseModel):
    """A data set with the splits `train` and `test`. `columns` names those of its columns that are not the usual."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    config: str | None = None
    validation_split: str | None = None
    columns: dict[str, Any] = {}


class Recipe(BaseModel):
    """Without `hub`, a recipe needs DATA. `columns` hold for any source, and `card` is as `CardDetails`.

    With `labels`, which are descriptions by name, the model learns from those and from the data's texts alone.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    summary: str
    hub: HubData | None = None
    columns: dict[str, Any] = {}
    labels: dict[str, str] = {}
    settings: dict[str, Any]
    card: dict[str, Any] = {}


@cache
def recipes() -> dict[str, Recipe]:
    paths = {path.name.removesuffix(".yaml"): path for path in files(__name__).iterdir() if path.name.endswith(".yaml")}
    return {name: Recipe(**yaml.safe_load(paths[name].read_text("utf-8"))) for name in sorted(paths)}


def recipe_named(name: str) -> Recipe:
    if name not in recipes():
        raise InputError(f"There is no recipe {name!r}. Choose from {quoted(recipes())}.")
    return recipes()[name]
