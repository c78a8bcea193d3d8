"""`labelemb push`, `export` and `demo`: putting a model in front of other people."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hf_labelemb.cli import options
from hf_labelemb.models.errors import InputError

logger = logging.getLogger(__name__)


def push(
    model: options.Model,
    repo_id: Annotated[str, Argument(help="The repository, as org/name.", show_default=False)],
    revision: options.Revision = None,
    public: options.Public = False,
    tag: options.HubTag = None,
    license: options.License = None,
    language: options.Languages = None,
    dataset: options.Datasets = None,
    widget: options.Widgets = None,
    notes: options.Notes = None,
) -> None:
    """Publish a model on the Hub, with a new card. Other files in its folder are left out."""
    from hf_labelemb.cards.details import describe
    from hf_labelemb.hub.publish import Destination, publish
    from hf_labelemb.persistence.loading import load_folder

    destination = Destination(repo_id, not public, tag)
    loaded, tokenizer = load_folder(model, revision)
    details = {"license": license, "language": language, "datasets": dataset, "widget": widget, "notes": notes}
    describe(loaded.config, **details)
    as_saved = not (revision or any(details.values()))
    print(publish(loaded, tokenizer, destination, model if as_saved else None).commit_url)


def export(
    model: options.Model,
    light: Annotated[Path | None, Option(metavar="DIR", help="A small folder that answers without torch.")] = None,
    onnx: Annotated[
        Path | None, Option(metavar="FILE.onnx", help="One file for ONNX Runtime, in any language.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Store the ONNX model's weights in a quarter of the space.")] = False,
    task: options.TaskName = None,
    space: Annotated[Path | None, Option(help="A new folder for a Gradio Space with the model.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another file at --onnx, or write into a used --light or --space.")
    ] = False,
    revision: options.Revision = None,
) -> None:
    """Write the model as a light folder, as ONNX, or with its demo page as a Space."""
    from hf_labelemb.hub.space import write_space
    from hf_labelemb.persistence.loading import load_classifier
    from hf_labelemb.persistence.saving import warn_of_learned_vocabulary

    if not (light or onnx or space):
        raise InputError("Say what to write: --light DIR, --onnx FILE.onnx or --space FOLDER.")
    if (int8 or task) and not onnx:
        raise InputError("--int8 and --task go with --onnx.")
    predictor = load_classifier(model, revision)
    if light:
        from hf_labelemb.persistence.light_export import export_light

        export_light(predictor, light, overwrite)
        warn_of_learned_vocabulary(predictor.model.config)
        size = sum(path.stat().st_size for path in light.iterdir())
        logger.info(f"Wrote the light export to {light} ({size / 1e6:.1f} MB). Its README.md says how to run it.")
    if onnx:
        from hf_labelemb.persistence.onnx_export import export_onnx

        export_onnx(predictor, onnx, task, int8, overwrite)
        warn_of_learned_vocabulary(predictor.model.config)
        logger.info(f"Wrote the ONNX model to {onnx}.")
    if space:
        write_space(predictor, space, overwrite)
        logger.info(f"Wrote the Space to {space}.")


def demo(
    model: options.Model,
    host: Annotated[str, Option(help="The address to listen on; by default only this machine's.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=1, max=65535, help="By default the first free one from 7860.")] = None,
    revision: options.Revision = None,
) -> None:
    """Serve a page for trying a model, with its scores and the words behind them."""
    from hf_labelemb.hub.space import GRADIO_VERSION
    from hf_labelemb.persistence.loading import load_classifier

    if not find_spec("gradio"):
        raise InputError(f"The demo needs Gradio: pip install gradio=={GRADIO_VERSION}")
    predictor = load_classifier(model, revision)

    from hf_labelemb.apps.demo import build_page
    from hf_labelemb.runtime.pipeline import RuntimePipeline

    classify = RuntimePipeline(predictor)
    build_page(classify).launch(server_name=host, server_port=port, share=False)
