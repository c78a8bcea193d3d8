"""Saving a model as a folder that appears whole or not at all."""

import json
import logging
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from transformers.dynamic_module_utils import custom_object_save

from hf_labelemb.cards.card import DECISION_TASK, has_learned_vocabulary, model_card
from hf_labelemb.cards.details import NO_LINKS, Links
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.configuration import EncoderConfig
from hf_labelemb.models.errors import InputError, quoted
from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.persistence.atomic import output_folder
from hf_labelemb.persistence.loading import quiet_transformers
from hf_labelemb.persistence.ownership import MODEL_FILES, RECORD, holds_model, holds_twin
from hf_labelemb.persistence.runtime_file import RUNTIME_FILE, WEIGHTS_FILE, RuntimeFile, checksum
from hf_labelemb.runtime.folding import all_tables
from hf_labelemb.runtime.spec import Spec

logger = logging.getLogger(__name__)

# What a saved model's code needs. scripts/check_floors.py tests the floor; transformers sets the one for torch.
REQUIREMENTS = "torch\ntransformers>=4.51.3,<6\n"


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Under a class name that transformers 4 knows too."""
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    stored = json.loads(path.read_bytes()) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    path.write_text(json.dumps(stored, indent=2) + "\n", "utf-8")


def copy_script(source: str, target: Path) -> None:
    """Copy one of this package's files that run without the package."""
    target.write_bytes((files("hf_labelemb") / source).read_bytes())


def check_folder(folder: Path) -> None:
    """Refuse a `folder` that holds no model of this library, but files under the names that a model needs."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, but a model is saved as a folder.")
    code = [path.name for path in files("hf_labelemb.models").iterdir() if path.name.endswith(".py")]
    needed = {*MODEL_FILES, *code, RUNTIME_FILE, "README.md", "handler.py", "requirements.txt"} - {
        "__init__.py",
        "registry.py",
    }
    theirs = sorted(name for name in needed if (folder / name).exists())
    is_damaged_model = (folder / RECORD).exists() and "model.safetensors" in theirs and not holds_twin(folder)
    if theirs and not (holds_model(folder) or is_damaged_model):
        raise InputError(
            f"{folder} holds something else, which saving would overwrite: {quoted(theirs)}. Choose another folder."
        )


def warn_of_learned_vocabulary(config: EncoderConfig) -> None:
    """Every save and export says this: a name cannot always be told from other words."""
    if has_learned_vocabulary(config):
        logger.warning(
            "This model's vocabulary was learned from its training texts, and is stored with it. It may hold a name "
            "that several rows write in lower case. Read the model's tokenizer.json before you share it."
        )


def _write_runtime_file(model: LabelEmbeddingModel, folder: Path) -> None:
    """Whoever later changes the other files, such as transformers' own `save_pretrained`, puts this one out of use."""
    tables = all_tables(model)
    if model.encoder.bigrams is not None and model.dtype == torch.float32:
        del tables["bigrams"]  # they are in the file of weights already
    sources = {name: checksum(folder / name) for name in ("config.json", "tokenizer.json", WEIGHTS_FILE)}
    RuntimeFile(Spec.of(model.config), tables, sources).write(folder)


def write_files(model: ZooModel, tokenizer: Any, folder: Path, links: Links = NO_LINKS) -> None:
    """Everything that makes `folder` a complete Hub repository."""
    if isinstance(model, LabelEmbeddingModel):
        from hf_labelemb.models.pipelines import LabelEmbeddingPipeline, LabelEmbeddingZeroShotPipeline

        custom_object_save(LabelEmbeddingPipeline, folder)
        offered: dict[str, type] = {DECISION_TASK: LabelEmbeddingPipeline}
        if model.matches_by_cosine:
            offered["zero-shot-classification"] = LabelEmbeddingZeroShotPipeline
        model.config.custom_pipelines = {
            task: {"impl": f"pipelines.{pipeline.__name__}", "pt": ["AutoModelForSequenceClassification"]}
            for task, pipeline in offered.items()
        }
        copy_script("hub/handler.py", folder / "handler.py")
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
    if isinstance(model, LabelEmbeddingModel) and model.is_foldable:
        _write_runtime_file(model, folder)
    (folder / "README.md").write_bytes(str(model_card(model, tokenizer, links)).encode())
    (folder / "requirements.txt").write_text(REQUIREMENTS, "utf-8")


@quiet_transformers()
def save_folder(model: ZooModel, tokenizer: Any, folder: Path, links: Links = NO_LINKS) -> None:
    """Write a complete Hub repository into `folder`, in place of any model of this library that is there.

    Args:
        model: any model of the zoo.
        tokenizer: its tokenizer.
        folder: where to write. docs/saving.md says what becomes of other files there.
        links: the Hub ids that the card names.
    """
    check_folder(folder)
    try:
        with output_folder(folder) as new:
            write_files(model, tokenizer, new, links)
    except Exception as error:
        if "(os error" in str(error):  # safetensors and tokenizers report a full disk as errors of their own
            raise OSError(f"Cannot write the model to {folder}: {error}") from error
        raise
    warn_of_learned_vocabulary(model.config)
