"""Pools whose vectors are made up, so that a test knows where the groups lie."""

import csv

import numpy as np
from sklearn.preprocessing import normalize

from hf_labelemb.curation.pool import Pool

WORDS = ["refund", "parcel", "login", "invoice", "fraud", "upgrade", "outage", "address"]


def pool_of(sizes, noise=0.1):
    """A pool with a group of each size, and each text's label. A text lies at the first of WORDS that it holds."""
    labels = [word for word, size in zip(WORDS, sizes, strict=False) for _ in range(size)]
    texts = [f"please help with the {label} number {row}" for row, label in enumerate(labels)]

    def embed(some):
        places = [next((at for at, word in enumerate(WORDS) if word in text), -1) for text in some]
        return np.eye(32, dtype=np.float32)[places]

    scatter = np.random.default_rng(0).normal(0, noise, (len(texts), 32)).astype(np.float32)
    return Pool(texts, normalize(embed(texts) + scatter), embed), labels


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
