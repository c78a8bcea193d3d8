"""A page for trying a classifier. It needs only gradio, torch and transformers, so it also runs as a Space."""

from pathlib import Path
from typing import Any

import gradio as gr
from transformers import pipeline

_SHOWN_LABELS = 8
_COLOURS = {"strongly for": "#56d364", "for": "#c5f0cc", "against": "#ffd7d4", "strongly against": "#ff938a"}


def _category(weight: float) -> str | None:
    side = "for" if weight > 0 else "against"
    return None if abs(weight) < 0.1 else side if abs(weight) < 0.5 else f"strongly {side}"


def respond(classify: Any, text: str, task: str | None = None) -> tuple[str, dict[str, float], list[tuple[str, Any]]]:
    """The answer, one label a line; the best scores; and the text in pieces, each with its part in the best label."""
    answer = classify(text, task=task, scores=True)
    words = "\n".join(map(str, answer["labels"]))
    if answer["abstained"]:
        words = f"None of these (the nearest is {answer['label']})"
    scores = {str(label): score for label, score in list(answer["scores"].items())[:_SHOWN_LABELS]}
    pieces = classify.explain(text, answer["label"], task).pieces()
    return words, scores, [(piece, _category(weight)) for piece, weight in pieces]


def build_page(classify: Any) -> gr.Blocks:
    """`classify` is the model's LabelEmbeddingPipeline. No component here reads a value as Markdown or HTML."""
    config = classify.model.config
    tasks, examples = config.label_set.task_names, config.provenance.get("card", {}).get("widget", [])
    with gr.Blocks(title="Text classifier", analytics_enabled=False) as page:
        gr.Markdown("# Text classifier")
        with gr.Row():
            with gr.Column():
                text = gr.Textbox(label="Text", lines=5, elem_id="text")
                task = gr.Dropdown(tasks, value=config.default_task, label="Task", visible=len(tasks) > 1)
                button = gr.Button("Classify", variant="primary")
                if examples:
                    gr.Examples([[example] for example in examples], text, cache_examples=False)
            with gr.Column():
                answer = gr.Textbox(label="Answer", interactive=False, elem_id="answer")
                evidence = gr.HighlightedText(
                    label="Words for and against the best label",
                    color_map=_COLOURS,
                    show_legend=True,
                    show_inline_category=False,
                    elem_id="evidence",
                )
                scores = gr.Label(label="Scores", show_heading=False, elem_id="scores")
        gr.on(
            [button.click, text.submit],
            lambda text, task: respond(classify, text or "", task),
            [text, task],
            [answer, scores, evidence],
            api_name="classify",
        )
    return page


if __name__ == "__main__":
    folder = str(Path(__file__).parent / "model")
    build_page(pipeline("label-embedding", model=folder, trust_remote_code=True)).launch()
