"""A Gradio Space that holds the demo page and its model."""

from pathlib import Path

from huggingface_hub import SpaceCardData

from hf_labelemb.cards.details import details_of
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.atomic import is_vacant, output_folder
from hf_labelemb.persistence.ownership import holds_model
from hf_labelemb.persistence.saving import copy_script, requirements, save_folder
from hf_labelemb.runtime.predictor import Predictor

GRADIO_VERSION = "6.34.0"  # the one that the page is tested with


def write_space(predictor: Predictor, folder: Path, overwrite: bool = False) -> None:
    """Write the page and its model into `folder`, which has to be new or empty unless `overwrite`."""
    if folder.is_file() or holds_model(folder):
        raise InputError(f"{folder} already exists. Choose a new or empty folder for the Space.")
    if not (overwrite or is_vacant(folder)):
        raise InputError(f"{folder} already exists. Choose a new or empty folder for the Space, or add --overwrite.")
    data = SpaceCardData(
        title="Text classifier",
        sdk="gradio",
        sdk_version=GRADIO_VERSION,
        python_version="3.11",
        app_file="app.py",
        license=details_of(predictor.model.config).license or None,
    )
    with output_folder(folder) as new:
        save_folder(predictor.model, predictor.tokenizer, (folder if folder.exists() else new) / "model")
        copy_script("apps/demo.py", new / "app.py")
        (new / "requirements.txt").write_text(requirements(), "utf-8")
        text = "A page for trying the classifier in `model/`, which [its card](model/README.md) describes."
        (new / "README.md").write_text(f"---\n{data.to_yaml()}\n---\n\n{text}\n", "utf-8")
