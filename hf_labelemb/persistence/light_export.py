"""A classifier as a small folder that answers without torch. docs/serving.md describes it."""

from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data

from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.errors import InputError
from hf_labelemb.persistence.atomic import is_vacant, locked, output_folder
from hf_labelemb.persistence.light_wheel import write_code
from hf_labelemb.persistence.opening import is_light_export
from hf_labelemb.persistence.ownership import holds_model
from hf_labelemb.persistence.quantizing import quantized
from hf_labelemb.persistence.runtime_file import Arrays, RuntimeFile, checksum
from hf_labelemb.persistence.table_coding import encoded
from hf_labelemb.runtime.folding import all_tables, anchors_of
from hf_labelemb.runtime.predictor import Predictor
from hf_labelemb.runtime.sessions import WEIGHTS_NAME
from hf_labelemb.runtime.spec import Spec
from hf_labelemb.runtime.tracing import scorer_graph

_TABLE_BYTES, _TABLE_BYTES_PER_WORD = 4_600_000, 100  # whichever is more
_INLINE_BYTES = 1024  # smaller constants may be shapes, which ONNX Runtime wants inside the graph
_README = """# A text classifier

This is a light export from hf_labelemb. It needs Python 3.11 or later, and no torch. In this folder:

```sh
pip install -r requirements.txt
```

```python
import hf_labelemb

model = hf_labelemb.load(".")
model.predict(["a text"])  # also predict_proba, classify, explain, embed and classes_
```

The first answer on a machine takes some seconds longer, as the runtime is compiled for its processor.

For a server, or to label a file, install a few more libraries:

```sh
pip install -r requirements-commands.txt
labelemb serve .
labelemb predict . texts.csv
```
"""


def _small_tables(model: LabelEmbeddingModel) -> Arrays:
    arrays = all_tables(model)
    words, bigrams = arrays.pop("words"), arrays.pop("bigrams")
    if bigrams.size and not any(name.endswith("/energy_gain") for name in arrays):
        # With few labels, bigram vectors vary in few directions. Turning them all alike changes no cosine.
        turn = np.linalg.eigh(bigrams.T @ bigrams)[1]
        bigrams, width = bigrams @ turn, words.shape[1]
        for name in [name for name in arrays if name.endswith(("/labels", "/anchors"))]:
            arrays[name] = np.hstack([arrays[name][:, :width], arrays[name][:, width:] @ turn])
    return arrays | encoded({"words": words, "bigrams": bigrams}, max(_TABLE_BYTES, _TABLE_BYTES_PER_WORD * len(words)))


def _small_graphs(model: LabelEmbeddingModel) -> Arrays:
    """A graph for each task. Their weights lie apart from them, so that the encoder's are stored once."""
    arrays: Arrays = {}
    offsets: dict[bytes, int] = {}
    weights, integer_products = bytearray(), model.config.encoder_type == "transformer"
    for task_id in range(len(model.config.label_set.tasks)):
        graph = quantized(scorer_graph(model, task_id), integer_products)
        for tensor in graph.graph.initializer:
            if len(content := tensor.raw_data) > _INLINE_BYTES:
                if offsets.setdefault(content, len(weights)) == len(weights):
                    weights += content + bytes(-len(content) % 64)
                set_external_data(tensor, WEIGHTS_NAME, offsets[content], len(content))
                tensor.ClearField("raw_data")
                tensor.data_location = onnx.TensorProto.EXTERNAL
        arrays[f"{task_id}/graph"] = np.frombuffer(graph.SerializeToString(), np.uint8)
        # The last bit of a sum can depend on the size of the batch, and rounding each layer's input magnifies that.
        arrays[f"{task_id}/batch_tokens"] = np.array([0 if integer_products else model.batch_tokens(task_id)])
        arrays[f"{task_id}/anchors"] = anchors_of(model, task_id)
    return arrays | {"graph_weights": np.frombuffer(weights, np.uint8)}


def export_light(predictor: Predictor, folder: Path, overwrite: bool = False) -> None:
    """Write all the tasks of a model, with rounded weights, and the code that runs them.

    Args:
        predictor: the model.
        folder: a new or empty folder, or an earlier light export.
        overwrite: whether the folder may hold other files. Any whose names are needed are backed up.
    """
    with locked(folder):
        if folder.is_file() or holds_model(folder):
            raise InputError(f"{folder} is a file or a whole model. Choose another folder for the light export.")
        if not (overwrite or is_vacant(folder) or is_light_export(folder)):
            raise InputError(f"{folder} holds other files. Choose a new or empty folder, or add --overwrite.")
        model, tokenizer = predictor.model.eval(), predictor.tokenize.to_ids.backend
        arrays = _small_tables(model) if model.is_foldable else _small_graphs(model)
        with output_folder(folder) as new:
            (new / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8")
            RuntimeFile(Spec.of(model.config), arrays, {"tokenizer.json": checksum(new / "tokenizer.json")}).write(new)
            write_code(new, needs_onnx=not model.is_foldable)
            (new / "README.md").write_text(_README, "utf-8")
