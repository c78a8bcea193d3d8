"""A page for trying a classifier. It needs only gradio, torch and transformers, so it also runs as a Space."""

from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from transformers import pipeline

_SHOWN_LABELS, _TEXT_LINES = 5, 10
_CSS = ".evidence { max-height: 320px; overflow-y: auto !important; }"  # so that a long text pushes nothing down
_COLOURS = {"strongly for": "#56d364", "for": "#c5f0cc", "against": "#ffd7d4", "strongly against": "#ff938a"}


def _category(weight: float) -> str | None:
    side = "for" if weight > 0 else "against"
    return None if abs(weight) < 0.1 else side if abs(weight) < 0.5 else f"strongly {side}"


def _tags_in_words(answer: dict[str, Any], decision: Any) -> tuple[str, str]:
    def against_threshold(tag: Any) -> str:
        return f"“{tag}” scores {answer['scores'][tag]:.0%}, and applies from {decision.threshold_of(str(tag)):.0%}."

    if answer["labels"]:
        return "\n".join(map(str, answer["labels"])), "\n".join(map(against_threshold, answer["labels"]))
    if answer["abstained"] and not decision.abstains_without_tags:
        return "No answer", "The model cannot read most of this text."
    return "No tags", f"No tag reaches its threshold. The nearest, {against_threshold(answer['label'])}"


def _label_in_words(answer: dict[str, Any], decision: Any) -> tuple[str, str]:
    label, score = str(answer["label"]), answer["score"]
    if not answer["abstained"]:
        rules = (f" “{name}” is the answer from {least:.0%}." for name, least in decision.thresholds.items())
        return label, f"“{label}” scores {score:.0%}.{''.join(rules)}"
    if score < (least := decision.own_min_scores.get(label, decision.min_score)):
        return "None of these", f"The nearest, “{label}”, scores {score:.0%}, and the model answers from {least:.0%}."
    return "None of these", (
        f"This text is unlike those that the model learned from. The nearest label is “{label}”, but its {score:.0%} "
        "only compares the labels with each other, and does not say that any of them fits."
    )


def respond(classify: Any, text: str, task: str) -> tuple[str, str, dict[str, float] | None, dict[str, Any]]:
    """Answer one task.

    Args:
        classify: the model's LabelEmbeddingPipeline.
        text: what the visitor typed.
        task: the name of the task.

    Returns:
        The answer, one label a line; its reason; the best scores; and the words for and against the best label.
    """
    if not text.strip():
        return "", "Type or paste a text first.", None, gr.update(value=None, label="Words for and against")
    config, answer = classify.model.config, classify(text, task=task, scores=True)
    task_id = config.task_id(task)
    in_words = _tags_in_words if config.label_set.tasks[task_id].multi_label else _label_in_words
    scores = {str(label): score for label, score in list(answer["scores"].items())[:_SHOWN_LABELS]}
    pieces = [(piece, _category(weight)) for piece, weight in classify.explain(text, answer["label"], task).pieces()]
    evidence = gr.update(value=pieces, label=f"Words for and against “{answer['label']}”")
    return *in_words(answer, config.decision(task_id)), scores, evidence


def build_page(classify: Any) -> gr.Blocks:
    """`classify` is the model's LabelEmbeddingPipeline. No component here reads a value as Markdown or HTML."""
    config = classify.model.config
    tasks, examples = config.label_set.task_names, config.provenance.get("card", {}).get("widget", [])
    suffixes = {task: f" for {task}" if len(tasks) > 1 else "" for task in tasks}
    outputs: dict[str, list[Any]] = {}
    with gr.Blocks(title="Text classifier", analytics_enabled=False) as page:
        gr.Markdown("# Text classifier")
        with gr.Row():
            with gr.Column():
                text = gr.Textbox(label="Text", lines=5, max_lines=_TEXT_LINES, elem_id="text")
                button = gr.Button("Classify", variant="primary")
                if examples:
                    gr.Examples([[example] for example in examples], text, cache_examples=False)
            with gr.Column():
                for task in tasks:
                    with gr.Row():
                        box = partial(gr.Textbox, interactive=False, max_lines=_TEXT_LINES, autoscroll=False)
                        answer = box(label=f"Answer{suffixes[task]}", elem_classes="answer")
                        outputs[task] = [answer, box(label="Why", scale=2, min_width=260, elem_classes="reason")]
        for task in tasks:
            with gr.Row():
                with gr.Column():
                    scores = gr.Label(label=f"Scores{suffixes[task]}", show_heading=False, elem_classes="scores")
                with gr.Column():
                    evidence = gr.HighlightedText(
                        label="Words for and against",
                        color_map=_COLOURS,
                        show_legend=True,
                        show_inline_category=False,
                        elem_classes="evidence",
                    )
            outputs[task] += [scores, evidence]
        gr.on(
            [button.click, text.submit],
            lambda text: [part for task in tasks for part in respond(classify, text or "", task)],
            text,
            [part for parts in outputs.values() for part in parts],
            api_name="classify",
        )
    # With a history, the browser would keep every text that is pasted.
    page.launch = partial(page.launch, css=_CSS, run_history=False)
    return page


if __name__ == "__main__":
    folder = str(Path(__file__).parent / "model")
    build_page(pipeline("label-embedding", model=folder, trust_remote_code=True)).launch()
