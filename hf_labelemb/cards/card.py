"""The model card, made from the model alone, so that it cannot disagree with the weights beside it."""

import inspect
import re
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_labelemb.cards.details import NO_LINKS, Links, details_of
from hf_labelemb.cards.left_behind import left_behind
from hf_labelemb.data.inputs import as_texts
from hf_labelemb.evaluation.scores import headline
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.configuration import RANDOM_ENCODER, EncoderConfig
from hf_labelemb.models.registry import ARCHITECTURES
from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.runtime.predictor import Predictor

DECISION_TASK = "label-embedding"  # the name under which `pipeline` finds LabelEmbeddingPipeline in a saved model
UNPUBLISHED = "path/to/model"  # in the snippets of a model that has no Hub id
_WIDGET_LABELS = 5
_LISTED_LABELS = 500
_OF_ABSTENTION = re.compile("answered|coverage|scope")  # the metrics that say nothing of a twin
# Whatever could start Markdown, HTML, mathematics or a link. An underscore inside a word starts nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|&#~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]")


class _Dumper(yaml.SafeDumper):
    """Also quotes `09` and `1e3`, which are text to PyYAML but numbers to a reader of YAML 1.2."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\.?\d"), list("-+.0123456789"))


class _CardData(ModelCardData):
    def to_yaml(self, line_break: Any = None, original_order: Any = None) -> str:
        return yaml.dump(self.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True).strip()


def as_text(value: object) -> str:
    """Markdown that shows `value` as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))


def hub_link(repo_id: str, kind: str = "") -> str:
    """Markdown for a repository. A name with no owner is not published, so it gets no link."""
    return f"[{as_text(repo_id)}](https://huggingface.co/{kind}{repo_id})" if "/" in repo_id else as_text(repo_id)


_templates = Environment(
    loader=PackageLoader(__package__, "templates"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters |= {"text": as_text, "python": repr, "number": "{:,}".format, "score": "{:.3f}".format}
_templates.filters["hub_link"] = hub_link


def encoder_of(config: EncoderConfig) -> str | None:
    """A Hub id, `random`, `local:NAME`, or None for a model that was put together by hand."""
    return config.provenance.get("settings", {}).get("encoder")


def has_learned_vocabulary(config: EncoderConfig) -> bool:
    return encoder_of(config) == RANDOM_ENCODER


def model_card(model: ZooModel, tokenizer: Any, links: Links = NO_LINKS) -> ModelCard:
    """The card of a classifier, or a plain one for any other model of the zoo. Its snippets load `links.model`."""
    context = {
        "links": links,
        "scores": model.config.provenance.get("scores", {}),
        "parameters": model.num_parameters(),
    }
    if not isinstance(model, LabelEmbeddingModel):
        return _card("model", model, links.model, [], **context)
    examples, task_ids = _examples(model, tokenizer), range(len(model.config.label_set.tasks))
    return _card("classifier", model, links.model, examples, task_ids=task_ids, **context)


def stock_card(model: LabelEmbeddingModel, tokenizer: Any, task_id: int, bert: Any, links: Links) -> ModelCard:
    """The card of `bert`, the stock twin of one task of `model`. Its snippets load `links.twin`."""
    config, task = model.config, model.config.label_set.task_names[task_id]
    scores = config.provenance.get("scores", {})
    if len(config.label_set.tasks) > 1:
        own = scores.get("tasks", {}).get(task, {})
        scores = {key: value for key, value in scores.items() if isinstance(value, str)} | own | {"tasks": {task: own}}
    scores = {name: value for name, value in scores.items() if not _OF_ABSTENTION.search(name)}
    context = {"links": links, "scores": scores, "parameters": bert.num_parameters(), "task_ids": [task_id]}
    context |= {"left_behind": left_behind(config, task_id), "longest_input": bert.config.max_position_embeddings}
    card = _card("stock", model, links.twin, _examples(model, tokenizer, task), **context)
    card.data["tags"] += ["onnx", "transformers.js"]
    return card


def _card(template: str, model: ZooModel, model_id: str | None, examples: list[Any], **context: Any) -> ModelCard:
    config, details, encoder = model.config, details_of(model.config), encoder_of(model.config)
    classifies, entry = isinstance(model, LabelEmbeddingModel), ARCHITECTURES.get(config.model_type)
    title = (
        model_id.rpartition("/")[2] if model_id else "Text classifier" if template == "stock" else type(model).__name__
    )
    metrics = dict(sorted(headline(context["scores"]).items()))  # the order that they have after a reload
    results = _results(metrics, context["scores"]) if classifies else []
    data = _CardData(
        library_name="transformers",
        pipeline_tag="text-classification" if classifies else None,
        base_model=None if not encoder or encoder == RANDOM_ENCODER or encoder.startswith("local:") else encoder,
        license=details.license or None,
        language=details.language or None,
        datasets=details.datasets or None,
        tags=["hf_labelemb", config.model_type],
        widget=[{"text": example["text"], "output": example["output"]} for example in examples] or None,
        model_name=title if results else None,
        eval_results=results or None,
    )
    body = _templates.get_template(f"{template}.md.jinja").render(
        title=title,
        model_id=model_id or UNPUBLISHED,
        model=model,
        config=config,
        entry=entry,
        method=entry.description if entry else inspect.getdoc(inspect.getmodule(model)) or "",
        details=details,
        base_model=data.base_model,
        learned_vocabulary=has_learned_vocabulary(config),
        metrics=metrics,
        examples=examples,
        decision_task=DECISION_TASK,
        listed_labels=_LISTED_LABELS,
        **context,
    )
    card = ModelCard(f"---\n{{}}\n---\n\n{body}")
    card.data = data
    return card


def _examples(model: LabelEmbeddingModel, tokenizer: Any, task: str | None = None) -> list[dict[str, Any]]:
    """The model's answer to each widget text, and its best scores as the Hub shows them."""
    if not (texts := details_of(model.config).widget):
        return []
    texts, was_training = as_texts(texts), model.training
    parts = Predictor(model, tokenizer).runtime.answers(texts, task)
    model.train(was_training)
    rows = [row for part in parts for row in zip(part.records(), part.replies(_WIDGET_LABELS), strict=True)]
    examples = []
    for text, (answer, reply) in zip(texts, rows, strict=True):
        output = [{"label": entry["label"], "score": round(entry["score"], 4)} for entry in reply]
        examples.append({"text": text, "answer": answer, "output": output})
    return examples


def _results(metrics: dict[str, float], scores: dict[str, Any]) -> list[EvalResult]:
    """`dataset` and `split` are known only where the rows came from the Hub."""
    return [
        EvalResult(
            task_type="text-classification",
            dataset_type=scores.get("dataset", "custom"),
            dataset_name=scores["source"],
            dataset_split=scores.get("split"),
            metric_type=metric,
            metric_value=round(value, 4),
        )
        for metric, value in metrics.items()
    ]
