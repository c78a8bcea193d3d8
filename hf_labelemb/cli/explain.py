"""`labelemb explain`."""

import json
from dataclasses import asdict
from typing import Annotated

from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from hf_labelemb.cli import options
from hf_labelemb.cli.display import print_table

_SHOWN_WORDS = 8


def explain(
    model: options.Model,
    text: Annotated[str, Argument(help="The text to explain.", show_default=False)],
    label: Annotated[str | None, Option(help="The label to explain; by default the predicted one.")] = None,
    task: options.TaskName = None,
    as_json: options.AsJson = False,
    revision: options.Revision = None,
) -> None:
    """Show the words that speak for (green) and against (red) a label."""
    from hf_labelemb.persistence.opening import load

    found = load(model, revision).explain(text, label, task)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    Console().print(Text.assemble(*((piece, _style(weight)) for piece, weight in found.pieces())), end="\n\n")
    strongest = sorted(found.spans, key=lambda span: -abs(span.weight))[:_SHOWN_WORDS]
    rows = [(found.text[span.start : span.end], span.weight) for span in strongest]
    print_table(f"{found.label} ({found.score:.2f})", ["word", "weight"], rows)


def _style(weight: float) -> str:
    colour = "green" if weight > 0 else "red"
    return "" if abs(weight) < 0.1 else colour if abs(weight) < 0.5 else f"bold reverse {colour}"
