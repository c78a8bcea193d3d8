"""Registering the models with the Auto classes as soon as transformers is imported, and no sooner."""

import pkgutil
import sys
from functools import partial
from importlib.util import find_spec

from wrapt import register_post_import_hook

from hf_labelemb import models

# The import of transformers may come from one of our own model files, which the registry then has to wait for.
_unfinished = {
    "transformers",
    *(module.name for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}.")),
}


def _after_import(name: str, _module: object) -> None:
    if name not in _unfinished:
        return
    _unfinished.remove(name)
    if "transformers" in _unfinished or not _unfinished.isdisjoint(sys.modules) or not find_spec("torch"):
        return
    _unfinished.clear()
    from hf_labelemb.models.registry import MODEL_CLASSES, register

    for model_class in MODEL_CLASSES:
        register(model_class)


def register_with_transformers() -> None:
    for name in sorted(_unfinished):
        register_post_import_hook(partial(_after_import, name), name)
