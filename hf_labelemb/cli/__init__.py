"""The `labelemb` command. Results go to standard output, and progress to standard error.

A command imports what it needs when it runs, so that `--help` and `predict` never wait for torch or transformers.
"""

import io
import os
import sys

import typer
from safetensors import SafetensorError

from hf_labelemb.cli import (
    audit,
    calibrate,
    compare,
    discover,
    evaluate,
    explain,
    label,
    labels,
    listing,
    order,
    predict,
    publish,
    serve,
    suggest,
    train,
)
from hf_labelemb.models.errors import InputError

app = typer.Typer(
    help="Train and use text classifiers that know what their labels mean.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(calibrate.calibrate)
app.command()(compare.compare)
app.command()(predict.predict)
app.command()(explain.explain)
app.command()(discover.discover)
app.command()(suggest.suggest)
app.command()(label.label)
app.command()(audit.audit)
app.add_typer(labels.app, name="labels")
app.add_typer(order.app, name="order")
app.command()(publish.push)
app.command()(publish.export)
app.command()(serve.serve)
app.command()(publish.demo)
app.command("list")(listing.list_choices)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake ends it with one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a text may hold characters that the encoding of a pipe lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="labelemb")
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, SafetensorError) as error:  # the last: no room for a checkpoint
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except ModuleNotFoundError as error:
        remedy = "With a light export, requirements-commands.txt covers predict, explain and serve."
        print(f"Error: {error}. {remedy} Other commands need the whole of hf_labelemb.", file=sys.stderr)
        raise SystemExit(1) from None
