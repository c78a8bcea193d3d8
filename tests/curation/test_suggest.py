import numpy as np
import pytest

import hf_labelemb
from hf_labelemb import InputError, Label
from hf_labelemb.curation.guesser import Guesser
from hf_labelemb.curation.suggestions import choose, name_vectors
from tests import toy
from tests.curation.pools import pool_of, read_csv


def chosen_labels(pool, labels, known, count, names=()):
    named = name_vectors(pool, list(map(Label, names)))
    guesser = Guesser(pool.vectors, {row: labels[row] for row in known}, named, tags=False)
    return [labels[row] for row in choose(pool, guesser, named, known, count)]


def test_a_first_round_reaches_every_group_however_small():
    pool, labels = pool_of([400, 200, 30, 10, 10], noise=0.03)
    assert set(chosen_labels(pool, labels, [], 6)) == set(labels)


def test_later_rounds_go_to_what_is_not_yet_known():
    pool, labels = pool_of([300, 300, 10], noise=0.05)
    assert chosen_labels(pool, labels, [*range(5), *range(300, 305)], 1) == ["login"]


def test_a_name_finds_a_label_with_one_text():
    pool, labels = pool_of([300, 300, 1], noise=0.2)
    assert "login" not in chosen_labels(pool, labels, [], 4)
    assert "login" in chosen_labels(pool, labels, [], 4, ["login", "C01"])


def test_too_many_labelled_rows_are_thinned_but_a_rare_label_keeps_its_own():
    pool, labels = pool_of([300, 300, 2])
    guesser = Guesser(pool.vectors, dict(enumerate(labels)), {}, tags=False, most_rows=20)
    assert (len(guesser.known), guesser.guesses(pool.vectors)) == (20, labels)


@pytest.mark.parametrize("first", ["billing", 0, ["billing"], []])
def test_no_labelled_blank_or_repeated_text_is_suggested(encoder, first):
    texts = ["refund please", "Refund  please!", "", "parcel late", "parcel late", "login error"]
    rows = hf_labelemb.suggest(texts, [first, *[None] * 5], count=10, encoder=encoder)
    assert sorted(texts[row] for row in rows) == ["login error", "parcel late"]


def test_any_count_is_met_and_the_seed_repeats_it(encoder):
    texts = toy.tickets(300)[0]
    rows = hf_labelemb.suggest(np.array(texts), [None] * 300, 250, {"tech": "crash"}, encoder=encoder)
    assert len({texts[row] for row in rows}) == 250
    assert rows == hf_labelemb.suggest(texts, None, 250, {"tech": "crash"}, encoder=encoder)
    with pytest.raises(InputError, match="300 texts but 1 labels"):
        hf_labelemb.suggest(texts, ["tech"], encoder=encoder)


def test_rounds_go_through_a_spreadsheet(run, encoder, tmp_path):
    texts = ["=refund()", *toy.tickets(11)[0]]
    data, first, second = toy.write_csv(tmp_path / "texts.csv", body=texts), tmp_path / "1.csv", tmp_path / "2.csv"
    assert run("suggest", data, "--count", 12, "--out", first, "--encoder", encoder)[0] == 0
    rows = sorted(read_csv(first), key=lambda row: int(row["row"]))
    assert [(row["text"], row["label"]) for row in rows] == [(text, "") for text in ["'=refund()", *texts[1:]]]
    toy.write_csv(first, text=[row["text"] for row in rows[:4]], label=["billing", "tech", "billing", ""])
    assert run("suggest", data, first, "--out", second, "--encoder", encoder)[0] == 0
    assert {row["text"] for row in read_csv(second)} == set(texts[4:])
    assert {row["guess"] for row in read_csv(second)} <= {"billing", "tech"}
    assert "may hold your edits" in run("suggest", data, "--out", first)[2]
