"""The `label-embedding` pipeline on the runtime, for pages that must also work where only the pipeline is at hand."""

from typing import Any

import numpy as np

from hf_labelemb.models.answers import Answers
from hf_labelemb.models.explanation import Explanation
from hf_labelemb.models.packed import Packed
from hf_labelemb.models.pipelines import LabelEmbeddingPipeline
from hf_labelemb.runtime.predictor import Predictor


class RuntimePipeline(LabelEmbeddingPipeline):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__(model=predictor.model, tokenizer=predictor.tokenizer)
        self.predictor = predictor

    def _decide(self, tokens: Packed, task: str | None) -> Answers:
        ids, lengths = tokens.ids.numpy(force=True).astype(np.uint32), tokens.lengths.numpy(force=True)
        return self.predictor.runtime.reader(task).answers(ids, lengths)

    def explain(self, text: str, label: Any = None, task: str | None = None) -> Explanation:
        return self.predictor.runtime.explain(text, label, task)
