"""Frozen sentence vectors, and the graph of their nearest neighbours."""

import numpy as np
import pytest
import torch
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer

from hf_labelemb.training import neighbours
from hf_labelemb.training.sentence_vectors import SentenceEncoder, sentence_vectors
from tests import toy


def test_a_vector_is_the_mean_of_the_encoders_own_token_states(encoder):
    texts = [*toy.tickets(12)[0], ""]
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    np.testing.assert_allclose(sentence_vectors(texts, encoder), normalize(torch.stack(means)), atol=0.01)


def test_a_repeated_text_is_read_once_and_a_long_one_to_its_end(encoder):
    embed, read = SentenceEncoder(encoder), []
    embed.encoder.register_forward_pre_hook(lambda _, batch: read.append(len(batch[0])))
    first, second, again = embed(["refund", "parcel", "refund"])
    assert (sum(read), (first == again).all(), (first == second).all()) == (2, True, False)
    endings = embed(["the " * 200 + word * 100 for word in ("refund ", "parcel ")])
    assert endings[0] @ endings[1] < 0.99
    assert embed([]).shape == (0, 32)


def test_the_index_finds_what_comparing_every_pair_finds(monkeypatch):
    vectors = normalize(np.random.default_rng(0).normal(size=(400, 32))).astype(np.float32)
    exact, cosines = neighbours.nearest_neighbours(vectors, 5)
    assert (exact == np.argsort(-vectors @ vectors.T)[:, 1:6]).all()
    np.testing.assert_allclose(cosines[:, 0], (vectors * vectors[exact[:, 0]]).sum(1), atol=1e-5)
    monkeypatch.setattr(neighbours, "_EXACT_ROWS", 0)
    found, _ = neighbours.nearest_neighbours(vectors, 5)
    assert np.mean([len({*one} & {*other}) for one, other in zip(exact, found, strict=True)]) > 4.5


@pytest.mark.parametrize("exact_rows", [0, 1000])
@pytest.mark.parametrize("copies", [1, 8, 200])
def test_smoothing_stays_within_a_group_of_copies(monkeypatch, exact_rows, copies):
    monkeypatch.setattr(neighbours, "_EXACT_ROWS", exact_rows)
    groups = np.eye(1 if copies == 1 else 2, 8, dtype=np.float32).repeat(copies, 0)
    smooth = neighbours.smoothed(groups, neighbours.neighbour_graph(groups, 5), steps=2)
    np.testing.assert_allclose(smooth, groups, atol=1e-5)


def test_smoothing_outvotes_a_lone_value():
    graph = neighbours.neighbour_graph(np.eye(3, dtype=np.float32))
    np.testing.assert_allclose(neighbours.smoothed(np.array([[1.0], [0], [0]]), graph)[:, 0], [0.5, 0.25, 0.25])
