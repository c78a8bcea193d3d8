import json
from dataclasses import asdict
from pathlib import Path

import pytest

from hf_labelemb.data.checks import build_label_set, with_unseen_labels
from hf_labelemb.data.columns import Columns, read_examples, read_labels_file, texts_of
from hf_labelemb.data.inputs import as_examples
from hf_labelemb.data.tables import read_table
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.label_set import Label

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def targets(write):
    def targets(cells, column="label", label_set=None, **columns):
        content = f"text,{column}\n" + "".join('x,"{}"\n'.format(cell.replace('"', '""')) for cell in cells)
        examples, _ = read_examples([write("a.csv", content)], Columns([], [column], **columns), label_set=label_set)
        return examples.targets["label"]

    return targets


def test_the_example_files():
    examples, columns = read_examples([EXAMPLES / "tickets.csv"], Columns(labels=["label", "priority", "tags"]))
    team, priority, tags = build_label_set(examples, read_labels_file(EXAMPLES / "labels.csv")).tasks
    assert team.names == ["account", "billing", "returns", "sales", "shipping", "technical"]
    assert all(label.description for label in team.labels)
    assert (priority.names, priority.multi_label) == (["low", "normal", "urgent"], False)
    assert None in examples.targets["priority"]
    assert (len(tags.labels), tags.multi_label) == (8, True)
    assert [] in examples.targets["tags"]
    assert Columns(**json.loads(json.dumps(asdict(columns)))) == columns
    assert len(texts_of(read_table(EXAMPLES / "new_tickets.csv"), columns)) == 6


def test_files_are_concatenated_and_rows_keep_their_places(write):
    first = write("a.csv", "Title\n\ntext,label\none, café \n,\ntext,label\ntwo,\n")
    second = write("b.jsonl", '{"text": "three", "labels": "cafe\\u0301"}\n')
    examples, columns = read_examples([first, second], Columns())
    assert examples.texts == ["one", "two", "three"]
    assert examples.targets == {"label": ["café", None, "café"]}
    assert list(map(examples.where, range(3))) == [f"{first}, row 4", f"{first}, row 7", f"{second}, row 1"]
    assert columns == Columns(["text"], ["label"])


def test_text_columns_are_joined_and_groups_read(write):
    path = write("a.csv", "Subject,Mail Body,team,thread\nHi,there,a,7\n,alone,b,\n")
    examples, columns = read_examples([path], Columns(["subject", "mail_body"], ["team"], group="thread"))
    assert (examples.texts, examples.groups) == (["Hi\nthere", "alone"], ["7", ""])
    assert examples.targets == {"label": ["a", "b"]}
    assert texts_of(read_table(path), columns) == examples.texts
    assert texts_of(read_table(write("b.txt", "one\n\ntwo")), columns) == ["one", "", "two"]


def test_tasks_from_a_column_or_from_files(write):
    books, films = write("books.csv", "text,label,on\na,x,p\nb,y,q\n"), write("films.tsv", "text\tlabel\nc\tz\n")
    assert read_examples([books], Columns(task="on"))[0].targets == {"p": ["x", None], "q": [None, "y"]}
    by_file = read_examples([books, films], Columns(task="@file"))[0].targets
    assert by_file == {"books": ["x", "y", None], "films": [None, None, "z"]}


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        (["a|b", "a", "b|b", ""], "label", [["a", "b"], ["a"], ["b"], []]),
        (["a, b", "b, c", "c, a"], "label", [["a", "b"], ["b", "c"], ["c", "a"]]),
        (["a; b", "c"], "tags", [["a", "b"], ["c"]]),
        (["a|b", "c"], "labels", [["a", "b"], ["c"]]),
        (["['a', 'b, c']", '["\\u00e9"]', "[]", "[1 2]"], "label", [["a", "b, c"], ["é"], [], ["1", "2"]]),
        (["Arts, crafts", "Sport", ""], "label", ["Arts, crafts", "Sport", None]),
        (["[urgent]", "[later]"], "label", ["[urgent]", "[later]"]),
    ],
)
def test_forms_of_tags(targets, cells, column, expected):
    assert targets(cells, column) == expected


def test_an_ambiguous_column_names_the_flag(targets):
    cells = ["Sport", "Arts, music", "Arts, film"]
    with pytest.raises(InputError, match=r"a\.csv, row 3: 'Arts, music'.*--tag-separator ','.*--tag-separator none"):
        targets(cells)
    assert targets(cells, tag_separator="none") == cells
    assert targets(cells, tag_separator=",") == [["Sport"], ["Arts", "music"], ["Arts", "film"]]


def test_a_separator_leaves_the_other_label_columns_single(write):
    path = write("a.csv", "text,team,topics\nx,a,p/q\ny,b,p\n")
    examples, _ = read_examples([path], Columns(labels=["team", "topics"], tag_separator="/"))
    assert examples.targets == {"team": ["a", "b"], "topics": [["p", "q"], ["p"]]}


def test_a_column_for_each_tag(write):
    path = write("a.csv", "text,rude,spam\nx,1,TRUE\ny,0,\nz,,1.0\n")
    examples, _ = read_examples([path], Columns(tag_columns=["rude", "spam"]))
    assert examples.targets == {"label": [["rude", "spam"], [], ["spam"]]}


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("body,label\nx,a\n", Columns(), "no column 'text'.*'body', 'label'.*--text-column"),
        ("text,team\nx,a\n", Columns(), "no column 'label'.*'text', 'team'.*--label-column"),
        ("text,label,labels\nx,a,b\n", Columns(), "both.*--label-column"),
        ("text,label\nx,a\n", Columns(group="thread"), "no column 'thread'.*--group-column"),
        ("text,label\nx,a\n", Columns(labels=["Text"]), "both the text and the label"),
        ("text,label\n", Columns(), "has no rows"),
        ("", Columns(), "has no rows"),
        ("text,label,on\nx,a,p\ny,b,\n", Columns(task="on"), "row 3 has the label 'b' but no task"),
        ("text,spam\nx,1\ny,maybe\n", Columns(tag_columns=["spam"]), "row 3: tag column 'spam' holds 'maybe'"),
        ('text,labels\nx,"[0, 1, 0]"\n', Columns(), "row 2.*0/1 flags.*--tag-column"),
    ],
)
def test_mistakes(write, content, columns, message):
    with pytest.raises(InputError, match=message):
        read_examples([write("a.csv", content)], columns)


def test_the_model_decides_what_is_a_tag(targets):
    tags = build_label_set(as_examples(["x", "y"], [["a", "b"], ["c, d"]]))
    assert targets(["a", "", "c, d", "a; b"], "topic", tags) == [["a"], [], ["c, d"], ["a", "b"]]
    single = build_label_set(as_examples(["x", "y", "z"], ["a", "b", "a|b"]))
    assert targets(["a", "b", "a|b"], "tags", single) == ["a", "b", "a|b"]
    assert targets(["TRUE", "0"], label_set=build_label_set(as_examples(["x", "y"], [True, False]))) == [
        "True",
        "False",
    ]


def test_rows_for_a_model_need_not_have_all_its_columns(write, caplog):
    one_task = build_label_set(as_examples(["x", "y"], ["a", "b"], tasks="team"))
    path = write("a.csv", "text,Queue\nx,a\ny,c\n")
    examples, _ = read_examples([path], Columns(labels=["team"], group="thread"), label_set=one_task)
    assert examples.targets == {"team": ["a", "c"]}
    with_unseen_labels(examples, one_task)
    assert "a.csv, row 3: the label 'c' is not in the training data" in caplog.text

    two_tasks = build_label_set(as_examples(["x", "y"], {"team": ["a", "b"], "queue": ["a", "c"]}))
    for columns in (Columns(), Columns(labels=["team", "queue"])):
        assert read_examples([path], columns, label_set=two_tasks)[0].targets == {"queue": ["a", "c"]}


def test_scoring_on_a_hub_data_set_needs_its_split():
    with pytest.raises(InputError, match="someone/news:validation or someone/news:test"):
        read_examples(["someone/news"], Columns(), label_set=build_label_set(as_examples(["x", "y"], ["a", "b"])))


def test_labels_file(write):
    path = write("a.csv", "Label;Description;parent;task\n a ;About a;top;\n;;;\nb;;;team\n")
    assert read_labels_file(path) == [(None, Label("a", "About a", "top")), ("team", Label("b"))]
    with pytest.raises(InputError, match="row 3 lists the label 'a' again"):
        read_labels_file(write("a.csv", "label,description\na,one\na,two\n"))
