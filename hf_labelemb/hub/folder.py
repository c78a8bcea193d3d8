"""Saving a model as a folder that appears whole or not at all, and loading one without running its code."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import transformers
from packaging.version import Version
from safetensors import SafetensorError
from transformers import AutoModel, PreTrainedTokenizerFast
from transformers.dynamic_module_utils import custom_object_save

from hf_labelemb.hub.card import DECISION_TASK, model_card
from hf_labelemb.inference.predictor import Predictor
from hf_labelemb.models.base import LabelEmbeddingModel, ZooModel
from hf_labelemb.models.configuration import EncoderConfig
from hf_labelemb.models.errors import InputError, quoted


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without the load reports and the progress bars of transformers: we report what matters ourselves."""
    log = transformers.logging
    level, hook = (
        log.get_verbosity(),
        log.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True})),
    )
    log.set_verbosity_error()
    try:
        yield
    finally:
        log.set_verbosity(level)
        log.set_tqdm_hook(hook)


def holds_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and b'"format_version"' in (folder / "config.json").read_bytes()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files then appear in `folder` all at once. Other files already there are kept."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The working directory and a mounted volume cannot be swapped for another folder.
    in_place = os.path.ismount(folder) or Path.cwd().is_relative_to(folder)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder if in_place else folder.parent) as scratch:
        new, old = Path(scratch) / "new", Path(scratch) / "old"
        new.mkdir()
        yield new
        if in_place:
            for path in sorted(new.iterdir(), key=lambda path: path.name == "config.json"):
                path.replace(folder / path.name)
            return
        if folder.exists():
            written = {path.name for path in new.iterdir()}
            shutil.copytree(folder, new, True, lambda at, _: written if Path(at) == folder else (), dirs_exist_ok=True)
            folder.rename(old)
        try:
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)


def requirements() -> str:
    """What a saved model's code needs: the present releases of torch and transformers, or compatible later ones."""
    versions = {library.__name__: Version(library.__version__) for library in (torch, transformers)}
    return "".join(f"{name}~={version.major}.{version.minor}\n" for name, version in versions.items())


def copy_script(name: str, folder: Path) -> None:
    """Copy one of this package's files that run without the package."""
    (folder / name).write_bytes((files(__package__) / name).read_bytes())


def write_files(model: ZooModel, tokenizer: Any, folder: Path, model_id: str | None = None) -> None:
    """Everything that makes `folder` a complete Hub repository. The card's snippets load `model_id`."""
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
        copy_script("handler.py", folder)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    model_card(model, tokenizer, model_id).save(folder / "README.md")
    (folder / "requirements.txt").write_text(requirements(), "utf-8")


@quiet_transformers()
def save_folder(model: ZooModel, tokenizer: Any, folder: Path, model_id: str | None = None) -> None:
    try:
        with staged(folder) as new:
            write_files(model, tokenizer, new, model_id)
    except SafetensorError as error:
        raise OSError(f"Cannot write the model to {folder}: {error}") from error


@quiet_transformers()
def load_folder(source: str | Path, revision: str | None = None) -> tuple[Any, Any]:
    """A model of the zoo and its tokenizer, from a folder or a Hub repository."""
    name, path = str(source), Path(source).expanduser()
    if path.exists() or name.count("/") != 1 or name.startswith((".", "~")) or isinstance(source, Path):
        name = str(path)
        if not (path / "config.json").is_file():
            raise InputError(
                f"There is no model at {source}. Give the folder that training wrote, or a Hub id like org/name."
            )
    options = {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if not isinstance(config, EncoderConfig):
            raise InputError(
                f"{source} is a {config.model_type} model, not one of hf_labelemb. It may serve as an encoder."
            )
        model, report = AutoModel.from_pretrained(
            name, config=config, use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
        tokenizer = PreTrainedTokenizerFast.from_pretrained(name, **options)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, SafetensorError) as error:
        raise InputError(f"Cannot load the model {source}: {str(error).strip().splitlines()[0]}") from error
    wrong = [*report["missing_keys"], *report["unexpected_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if len(tokenizer) > config.vocab_size:
        wrong.append("the tokenizer's vocabulary")
    if wrong:
        raise InputError(
            f"The files of {source} do not match its config.json ({quoted(sorted(wrong), 4)}). Copy the model again."
        )
    return model, tokenizer


def load_classifier(source: str | Path, revision: str | None = None) -> Predictor:
    model, tokenizer = load_folder(source, revision)
    if not isinstance(model, LabelEmbeddingModel):
        raise InputError(f"{source} is a {type(model).__name__}, not a text classifier. Load it with AutoModel.")
    return Predictor(model.to("cuda") if torch.cuda.is_available() else model, tokenizer)
