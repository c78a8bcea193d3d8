"""LACO's losses where few rows have two tags, beside the same encoder without them, on a short schedule."""

import random
from pathlib import Path
from typing import Any

from benchmarks.corpora import Row, labels_of, read, texts_of
from benchmarks.ours import kept, scores_on

LACO_ROWS, LACO_VALIDATION_ROWS = 8000, 2000
LACO_BUDGET: dict[str, Any] = {"preset": "accurate", "encoder_layers": 2, "epochs": 4}
_AS_PUBLISHED = {"architecture": "laco", "words_alone": False, "word_matching": False}
LACO_SYSTEMS: dict[str, dict[str, Any]] = {
    "plain BCE head": {"architecture": "exam", "interaction": False},
    "cosine head (MTLE)": {"architecture": "mtle"},
    "LACO": _AS_PUBLISHED | {"plcp": False, "clcp": False},
    "LACO + PLCP": _AS_PUBLISHED | {"clcp": False},
    "LACO + CLCP": _AS_PUBLISHED | {"plcp": False},
    "LACO + both": _AS_PUBLISHED,
}


def laco(data: Path) -> list[Row]:
    train, validation = (
        random.Random(0).sample(read(data, "goemotions", split), count)
        for split, count in (("train", LACO_ROWS), ("validation", LACO_VALIDATION_ROWS))
    )
    test, rows = read(data, "goemotions", "test"), []
    for number, (system, settings) in enumerate(LACO_SYSTEMS.items()):
        model = kept(f"laco-ablation-{number}", train, validation, **LACO_BUDGET | settings)
        scores, history = scores_on(model, test), model.model.config.provenance["history"]
        rows.append(
            {
                "system": system,
                **{name: scores[name] for name in ("micro_f1", "macro_f1", "rare_f1", "macro_auc")},
                "label_sets": len(set(map(frozenset, model.predict(texts_of(test))))),
                "true_label_sets": len(set(map(frozenset, labels_of(test)))),
                "validation_losses": [round(entry["eval_loss"], 4) for entry in history if "eval_loss" in entry],
            }
        )
    return rows
