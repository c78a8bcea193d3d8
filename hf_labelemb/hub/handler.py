"""Serves this model on Hugging Face Inference Endpoints. It needs only torch, transformers and the model's folder."""

from typing import Any

from transformers import pipeline

_PARAMETERS = ("top_k", "task")
_BATCH_TEXTS = 1024


class EndpointHandler:
    """Answers `{"inputs": text, "parameters": {...}}` with `[{"label": ..., "score": ...}]`, the best first.

    The reply holds the best label, or exactly the tags that pass their thresholds. With `top_k`, it holds that many
    labels instead, or all of them for null. `task` chooses among the model's tasks. A list of texts gets a list of
    replies. Each entry also says whether the model `abstained`.
    """

    def __init__(self, path: str = "") -> None:
        self.classify = pipeline("label-embedding", model=str(path or "."), trust_remote_code=True)

    def __call__(self, data: dict[str, Any]) -> list[Any]:
        inputs, parameters = data.get("inputs"), data.get("parameters") or {}
        texts = [inputs] if isinstance(inputs, str) else inputs
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise ValueError('"inputs" must be a text or a list of texts.')
        if not isinstance(parameters, dict) or not parameters.keys() <= set(_PARAMETERS):
            raise ValueError(f'"parameters" may hold only {" and ".join(_PARAMETERS)}, not {parameters!r}.')
        top_k = parameters.get("top_k")
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise ValueError(f"top_k must be a whole number from 1 up, or null, not {top_k!r}.")

        task, count = parameters.get("task"), parameters.get("top_k", 0)
        self.classify.model.config.task_id(task)  # refuses an unknown one, also with no texts
        batches = (texts[first : first + _BATCH_TEXTS] for first in range(0, len(texts), _BATCH_TEXTS))
        replies = [reply for batch in batches for reply in self.classify.answers(batch, task).replies(count)]
        return replies[0] if isinstance(inputs, str) else replies
