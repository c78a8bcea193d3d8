"""The teacher's arithmetic, on clouds of vectors whose labels are known."""

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from hf_labelemb.training.propagation import Seeds, Space, label_probabilities, nearness_of, tag_probabilities

WIDTH = 48
CENTRES = np.eye(WIDTH, dtype=np.float32)


def clouds(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(scale=0.15, size=(len(labels), WIDTH))
    return Space(normalize(CENTRES[labels] + noise).astype(np.float32)), labels


def seeds_of(names, rows=(), labels=()):
    targets = np.eye(len(names), dtype=np.float32)[list(labels)]
    return Seeds(names.astype(np.float32), np.array(rows, dtype=int), targets, np.ones(len(rows)))


def taught(space, seeds):
    return label_probabilities(space, seeds, nearness_of(space, seeds)).argmax(1)


@pytest.mark.parametrize("sizes", [(200, 200, 200), (500, 80, 20)])
def test_vague_names_find_their_clouds_whatever_the_sizes(sizes):
    space, labels = clouds(sizes)
    names = normalize(CENTRES[:3] + np.random.default_rng(1).normal(scale=0.35, size=(3, WIDTH)))
    assert ((space.embedded @ names.T).argmax(1) == labels).mean() < 0.95
    found = taught(space, seeds_of(names))
    assert (found == labels).mean() > 0.98
    assert np.bincount(found) == pytest.approx(sizes, rel=0.15)


def test_one_row_a_label_serves_labels_that_have_no_words():
    space, labels = clouds((100, 100, 100))
    assert (taught(space, seeds_of(np.zeros((3, WIDTH)), [0, 100, 200], [2, 0, 1])) == (labels + 2) % 3).mean() > 0.98


def test_a_cloud_that_no_label_names_is_strays():
    space, labels = clouds((150, 150, 130))
    belonging = nearness_of(space, seeds_of(CENTRES[:2])).belonging
    assert belonging[labels < 2].min() > 0.9
    assert belonging[labels == 2].max() < 0.1


def test_a_label_that_no_text_has_does_not_take_part_of_another_label():
    space, clouds_of = clouds((200, 200, 80))
    space = Space(normalize(space.embedded + (clouds_of == 2)[:, None] * CENTRES[1] * 0.6))  # a branch of the second
    names = normalize(np.stack([CENTRES[0], CENTRES[1] - 0.4 * CENTRES[2], CENTRES[9] + 0.1 * CENTRES[2]]))
    assert (taught(space, seeds_of(names)) == clouds_of.clip(max=1)).mean() > 0.98


def test_a_tag_that_fits_nothing_gets_no_texts():
    space, labels = clouds((100, 100, 100))
    tags = tag_probabilities(space, seeds_of(CENTRES[:4])) > 0.5
    assert (tags[:, :3] == (labels[:, None] == np.arange(3))).mean() > 0.98
    assert not tags[:, 3].any()


def test_thinning_keeps_the_rows_of_a_rare_label():
    thinned = seeds_of(CENTRES[:2], range(103), [0] * 100 + [1] * 3).thinned(10)
    assert thinned.targets.sum(0).tolist() == [7, 3]
