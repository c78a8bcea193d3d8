from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hf_labelemb
from hf_labelemb import InputError, Label, LabelSet, Task
from hf_labelemb.curation import pool as pools
from hf_labelemb.curation import topics
from hf_labelemb.curation.drift import drift_of
from hf_labelemb.curation.pool import Pool
from hf_labelemb.curation.words import telling_phrases
from hf_labelemb.data.columns import read_labels_file
from hf_labelemb.models.answers import Answer
from tests import toy
from tests.curation.pools import WORDS, pool_of, read_csv


@pytest.mark.parametrize(("count", "clustered"), [(None, 15_000), (4, 15_000), (4, 100)])
def test_topics_are_found_named_and_ordered_by_size(monkeypatch, count, clustered):
    monkeypatch.setattr(topics, "_CLUSTERED_TEXTS", clustered)
    pool, labels = pool_of([60, 300, 40, 120])
    found = topics.topics_of(pool, count)
    assert [(topic.name, topic.size) for topic in found.topics] == Counter(labels).most_common()
    assert [found.topics[number].name for number in found.assignments] == labels
    assert all(topic.name in text for topic in found.topics for text in [*topic.examples, topic.words[0]])


def test_blank_texts_have_no_topic_and_copies_share_one(encoder):
    found = hf_labelemb.discover(["refund", None, "parcel late", " ", "Refund!"], 2, encoder=encoder)
    assert found.assignments.tolist() == [0, -1, 1, -1, 0]
    assert [topic.name for topic in found.topics] == ["topic 1", "topic 2"]
    assert [topic.size for topic in hf_labelemb.discover(["refund"], encoder=encoder).topics] == [1]


@pytest.mark.parametrize(
    ("texts", "count", "message"),
    [([], None, "no texts"), (["a", "b", "A"], 3, "2 distinct texts"), (["a"], 0, "from 1 up"), (["a"], 1.5, "whole")],
)
def test_impossible_requests_are_refused(encoder, texts, count, message):
    with pytest.raises(InputError, match=message):
        hf_labelemb.discover(texts, count, encoder=encoder)


def test_phrases_keep_their_script_and_leave_out_numbers_and_addresses():
    texts = [
        "मौसम कैसा",
        "मौसम आज",
        "今日天气好",
        "明日天气",
        "the order 123 jo@example.com",
        "The order 123 jo@example.com",
    ]
    found = telling_phrases(texts, np.arange(6).reshape(3, 2), 5)
    assert [set(phrases) for phrases in found] == [{"मौसम"}, {"日天", "天气", "日天气"}, {"order"}]


def test_drift_finds_the_new_topic_and_the_moved_share_but_not_lone_doubts():
    pool, labels = pool_of([100, 100, 300, 30])
    answers = [
        Answer(WORDS[0], WORDS[:1], 0.9, row % 5 > 0)
        if label == WORDS[3]
        else Answer(label, [label], 0.9, row % 25 == 0)
        for row, label in enumerate(labels)
    ]
    config = SimpleNamespace(label_set=LabelSet((Task("label", tuple(map(Label, WORDS[:3]))),)))
    predictor = SimpleNamespace(
        model=SimpleNamespace(config=config, label_counts=torch.tensor([250.0, 500, 350])),
        runtime=SimpleNamespace(classify=lambda *_: answers),
    )
    drift = drift_of(pool, predictor, 0, count=1)
    assert np.flatnonzero(drift.found.assignments == 0).tolist() == list(range(500, 530))
    assert [(one.label, one.now > one.trained) for one in drift.shifts] == [("login", True), ("parcel", False)]


def test_the_command_writes_labels_to_train_from_and_keeps_edits(run, encoder, trained, tmp_path):
    data = toy.write_csv(tmp_path / "texts.csv", text=toy.tickets(60)[0])
    out, rows = tmp_path / "topics.csv", tmp_path / "rows.csv"
    command = "discover", data, "--encoder", encoder, "--count", 3, "--out", out
    assert run(*command, "--rows", rows)[0] == 0
    sizes = Counter(row["label"] for row in read_csv(rows))
    assert sizes == {row["label"]: int(row["texts"]) for row in read_csv(out)}
    assert ({label.name for _, label in read_labels_file(out)}, sizes.total()) == (set(sizes), 60)
    assert "may hold your edits" in run(*command)[2]
    assert "already reads" in run(*command[:-1], data, "--overwrite")[2]
    code, printed, _ = run("discover", data, "--encoder", encoder, "--model", trained())
    assert (code, "No label's share has clearly moved" in printed) == (0, True)


def test_vectors_on_disk_serve_the_next_process_for_the_same_texts_only(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(pools.constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(pools, "_FEWEST_CACHED_TEXTS", 0)
    Pool.of(["refund", "parcel"], encoder, on_disk=True)
    (kept,) = tmp_path.glob("*/*.npy")
    np.save(kept, np.eye(2))
    pools._pool.cache_clear()
    assert Pool.of(["refund", "parcel"], encoder, on_disk=True).embedded.shape == (2, 2)
    assert Pool.of(["refund", "login"], encoder, on_disk=True).embedded.shape == (2, 32)
