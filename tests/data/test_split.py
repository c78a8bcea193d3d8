from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from hf_labelemb.data.examples import Examples
from hf_labelemb.data.split import hold_out


def distinct(count):
    return [f"text {row}" for row in range(count)]


def test_classes_keep_their_shares_and_a_lone_row_trains():
    labels = ["a"] * 900 + ["b"] * 90 + ["c"] * 10 + ["lone"]
    examples = Examples(distinct(1001), {"label": labels})
    train, validation = hold_out(examples, 100, seed=0)
    held = Counter(labels[row] for row in validation)
    assert len(validation) == 100
    assert (abs(held["b"] - 9) <= 1, held["c"], held["lone"]) == (True, 1, 0)
    assert hold_out(examples, 100, seed=0)[0].tolist() == train.tolist()
    assert hold_out(examples, 100, seed=1)[0].tolist() != train.tolist()


def test_rare_tags_and_small_tasks_are_held_out_in_proportion():
    tags = [["common", "rare"]] * 20 + [["common"]] * 480 + [[]] * 400 + [None] * 100
    examples = Examples(distinct(1000), {"tags": tags, "mood": [None] * 900 + ["good", "bad"] * 50})
    _, validation = hold_out(examples, 200, seed=0)
    assert (validation < 20).sum() == 4
    assert abs((validation >= 900).sum() - 20) <= 1


def test_a_huge_group_stays_and_blank_groups_are_not_one():
    examples = Examples(distinct(200), {"label": ["a", "b"] * 100}, groups=["thread"] * 100 + [""] * 100)
    _, validation = hold_out(examples, 20, seed=0)
    assert (len(validation), validation.min() >= 100) == (20, True)


row = st.tuples(
    st.text("abA ", max_size=3),
    st.none() | st.sampled_from("pqr"),
    st.none() | st.lists(st.sampled_from("wxyz"), unique=True),
    st.sampled_from(["", "", "", "", "g", "h"]),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(rows=st.lists(row, min_size=1, max_size=30), wanted=st.integers(0, 30), seed=st.integers(0, 9))
def test_nothing_straddles_and_every_label_trains(rows, wanted, seed):
    texts, labels, tags, groups = map(list, zip(*rows, strict=True))
    train, validation = hold_out(Examples(texts, {"label": labels, "tags": tags}, groups), wanted, seed)
    assert sorted([*train, *validation]) == list(range(len(rows)))
    assert len(validation) <= 2 * wanted
    assert not {texts[row].strip().lower() for row in train} & {texts[row].strip().lower() for row in validation}
    assert {groups[row] for row in train} & {groups[row] for row in validation} <= {""}
    assert {labels[row] for row in train} >= set(labels) - {None}
    assert {tag for row in train for tag in tags[row] or ()} == {tag for own in tags for tag in own or ()}
