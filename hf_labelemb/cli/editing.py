"""What the commands that change a saved model share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hf_labelemb.models.errors import InputError

if TYPE_CHECKING:
    from hf_labelemb.runtime.predictor import Predictor

logger = logging.getLogger(__name__)

Out = Annotated[Path | None, Option(help="A new folder for the changed model. By default MODEL is changed.")]


@contextmanager
def editing(model: str, out: Path | None = None) -> "Iterator[Predictor]":
    """Load a model, and save it when the block ends without an error. Other writers wait from the load to the save.

    Args:
        model: a folder or a Hub id.
        out: a new or empty folder for the changed model. By default `model` itself is changed.

    Yields:
        The predictor. Change its `model`, or put another there.
    """
    from hf_labelemb.persistence.atomic import is_vacant, locked
    from hf_labelemb.persistence.loading import load_classifier
    from hf_labelemb.persistence.saving import save_folder

    folder = out or Path(model).expanduser()
    if not out and not folder.is_dir():
        load_classifier(model)  # says so if there is no such model
        raise InputError(f"{model} is on the Hub. Give --out, a folder for the changed model.")
    with locked(folder):
        if out and not is_vacant(out):
            raise InputError(f"{out} already exists. Choose another --out, or leave it out to change {model} itself.")
        predictor = load_classifier(model)
        yield predictor
        save_folder(predictor.model, predictor.tokenizer, folder)
    logger.info(f"Saved the model in {folder}, with {len(predictor.model.config.label_set.keys):,} labels.")
