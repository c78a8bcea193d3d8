"""`labelemb serve`."""

from typing import Annotated

from typer import Option

from hf_labelemb.cli import options


def serve(
    model: options.Model,
    host: Annotated[str, Option(help="The address to listen on; by default only this machine's.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    max_body_bytes: Annotated[int | None, Option(min=1, help="Refuse larger requests; 1,000,000 by default.")] = None,
    revision: options.Revision = None,
) -> None:
    """Answer over HTTP, in the format of the Hub's text-classification API."""
    from hf_labelemb.apps.server import MAX_BODY_BYTES, create_app, run
    from hf_labelemb.persistence.opening import load

    run(create_app(load(model, revision), max_body_bytes or MAX_BODY_BYTES), host, port)
