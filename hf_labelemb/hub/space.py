"""A Gradio Space that holds the demo page and its model."""

from pathlib import Path

from huggingface_hub import SpaceCardData

from hf_labelemb.hub.details import details_of
from hf_labelemb.inference.predictor import Predictor
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.saving import copy_script, requirements, save_folder, staged

GRADIO_VERSION = "6.34.0"  # the one that the page is tested with


def write_space(predictor: Predictor, folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Choose a new or empty folder for the Space.")
    data = SpaceCardData(
        title="Text classifier",
        sdk="gradio",
        sdk_version=GRADIO_VERSION,
        python_version="3.11",
        app_file="app.py",
        license=details_of(predictor.model.config).license or None,
    )
    with staged(folder) as new:
        save_folder(predictor.model, predictor.tokenizer, new / "model")
        copy_script("app.py", new)
        (new / "requirements.txt").write_text(requirements(), "utf-8")
        text = "A page for trying the classifier in `model/`, which [its card](model/README.md) describes."
        (new / "README.md").write_text(f"---\n{data.to_yaml()}\n---\n\n{text}\n", "utf-8")
