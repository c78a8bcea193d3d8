import pytest

from hf_labelemb.data import checks
from hf_labelemb.data.checks import build_label_set, with_unseen_labels
from hf_labelemb.data.inputs import as_examples
from hf_labelemb.data.spellings import with_one_spelling
from hf_labelemb.data.texts import label_name
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label


def rows(labels, **options):
    return as_examples(["text"] * len(labels), labels, **options)


@pytest.mark.parametrize("labels", [["tech", "billing", "abuse"], [10, 9, -1], [1.5, 10.0, 2.0], [True, False]])
def test_labels_are_sorted_by_value(labels):
    assert build_label_set(rows(labels)).tasks[0].values == sorted(labels)


def test_a_description_for_the_task_wins():
    described = [("label", Label("a", "own", "top")), (None, Label("a", "any")), (None, Label("unseen", "later"))]
    assert build_label_set(rows(["b", "a"]), described).tasks[0].labels == (Label("a", "own", "top"), Label("b"))


def test_outer_spaces_and_unicode_form():
    assert label_name("\u00a0cafe\u0301  au lait\u200b ") == "café  au lait"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([], "no labelled rows"),
        ([None, ""], "No row.* has a label"),
        ([None, "a", "a "], "from row 1 on, is 'a'.*at least two"),
        ([f"T-{number}" for number in range(30)], r"look like ids.*'T-0' \(row 0\).*--label-column"),
    ],
)
def test_unusable_labels(labels, message):
    with pytest.raises(InputError, match=message):
        build_label_set(rows(labels))


def test_one_example_of_each_label_is_not_an_id_column():
    names = [first + second for first in "abcdefgh" for second in "abcdefgh"]
    assert build_label_set(rows(names)).tasks[0].names == names


def test_many_labels(monkeypatch):
    examples = rows(list(range(5000)) * 2)
    assert len(build_label_set(examples).keys) == 5000
    monkeypatch.setattr(checks, "MAX_LABELS", 4999)
    with pytest.raises(InputError, match=r"5,000 different labels.*limit is 4,999"):
        build_label_set(examples)


def test_blanks_are_reported(caplog):
    build_label_set(as_examples(["a", "b", " ", "d", "e"], ["spam", "spam", "ham", None, None]))
    assert "2 of 5 rows have no label and are not learned from (the first is row 3)" in caplog.text
    assert "1 of 5 rows have no text" in caplog.text


@pytest.mark.parametrize(("usual", "twin"), [("low", "low."), ("low", "ｌｏｗ"), ("returns", "RETURNS!"), ("1", "1.0")])
def test_a_label_typed_another_way_is_the_same_label(caplog, usual, twin):
    assert with_one_spelling(rows([twin, usual, usual, None])).targets == {"label": [usual, usual, usual, None]}
    assert f"{twin!r} (1×) as {usual!r}" in caplog.text
    assert with_one_spelling(rows([[twin, usual], [usual]])).targets == {"label": [[usual], [usual]]}


@pytest.mark.parametrize(
    "names", [["C", "C#", "C++"], ["A-", "A", "A+"], ["1.1", "1.10"], ["1", "01", "10"], ["?", "!"]]
)
def test_labels_that_only_look_alike_stay_apart(names):
    assert with_one_spelling(rows(names)).targets == {"label": names}


def test_a_models_spelling_wins_and_its_twins_stay_apart():
    known = build_label_set(rows(["IT", "it", "Billing"]))
    found = with_one_spelling(rows(["billing", "billing", "it", "IT"]), known)
    assert found.targets == {"label": ["Billing", "Billing", "it", "IT"]}


def test_rows_without_any_text_are_refused():
    with pytest.raises(InputError, match=r"has a text\. Check --text-column"):
        build_label_set(as_examples(["", " "], ["a", "b"]))


def test_unknown_labels_and_tasks(caplog):
    label_set = build_label_set(rows([["billing"], ["tech"]]))
    with_unseen_labels(rows([["tech"], [], None]), label_set)
    extended = with_unseen_labels(rows([["tech"], ["tech", "biling"]]), label_set)
    assert extended.tasks[0].names == ["billing", "tech", "biling"]
    assert "row 1: the label 'biling' is not in the training data. Did you mean 'billing'?" in caplog.text
    with pytest.raises(InputError, match="Most of the labels here are unseen"):
        with_unseen_labels(rows([["tech"], ["sad", "glad"]]), label_set)
    with pytest.raises(InputError, match="row 1: the task 'mood'"):
        with_unseen_labels(rows(["tech", "sad"], tasks=["label", "mood"]), label_set)
