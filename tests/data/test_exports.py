"""Files in the shapes that labelling tools, trackers and databases export."""

import csv
import io
import json
import re
import shlex

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_labelemb.data.checks import build_label_set
from hf_labelemb.data.columns import Columns, read_examples, texts_of
from hf_labelemb.data.tables import ReadOptions, read_table
from hf_labelemb.models.errors import InputError
from tests import toy

TEXTS = ["The lamp flickers all night", "A tap drips, again", "Both the socket and the pipe are wet"]
SINGLE = ["power", "water", "power"]
TAGS = [["power"], ["water"], ["power", "water"]]


def as_csv(*rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def choices(names, question="topic"):
    return {"from_name": question, "to_name": "text", "type": "choices", "value": {"choices": names}}


def label_studio(*answers, texts=TEXTS):
    """Each row's answers are annotations, or just the results of the only one."""
    annotations = [row if not row or "result" in row[0] else [{"id": 5, "result": row}] for row in answers]
    rows = zip(texts, annotations, strict=False)
    return json.dumps([{"id": 1, "annotations": found, "data": {"text": text}} for text, found in rows], indent=1)


def read(path, no_header=False, **columns):
    examples, _ = read_examples([path], Columns(**columns), ReadOptions(no_header=no_header))
    return examples.texts, examples.targets["label"]


def offered(path, **columns):
    """The label columns that the error for this file offers."""
    with pytest.raises(InputError) as error:
        read(path, **columns)
    return [shlex.split(name)[0] for name in re.findall(r"--label-column ('[^']*'|\S*[^\s.])", str(error.value))]


@pytest.fixture
def labelled(write):
    """Write TEXTS with the given values in one more column, as JSON Lines or as JSON inside CSV cells."""

    def labelled(values, column="label", name="a.jsonl"):
        if name.endswith(".jsonl"):
            return write(
                name, as_lines({"text": text, column: value} for text, value in zip(TEXTS, values, strict=True))
            )
        cells = [value if isinstance(value, str) else json.dumps(value) for value in values]
        return write(name, as_csv(["text", column], *zip(TEXTS, cells, strict=True)))

    return labelled


OBJECTS = {
    "Label Studio's choices": ("label", ["power", "water", {"choices": ["power", "water"]}], TAGS),
    "Label Studio's one choice": ("topic", [{"choices": [name]} for name in SINGLE], SINGLE),
    "Label Studio's taxonomy": (
        "topic",
        [[{"taxonomy": [["home", n]]}] for n in SINGLE],
        [f"home > {n}" for n in SINGLE],
    ),
    "Argilla's flat classes": ("topic.responses", [[name, name] for name in SINGLE], SINGLE),
    "Argilla's flat tags": ("topic.responses", [[tags] for tags in TAGS], TAGS),
    "GitHub": ("labels", [[{"id": 9, "name": tag, "color": "ffaa00"} for tag in tags] for tags in TAGS], TAGS),
    "GitHub, a label at most": ("labels", [[{"id": 9, "name": "power"}], [], []], [["power"], [], []]),
    "spaCy's classes": ("cats", [{"power": float(n == "power"), "water": float(n == "water")} for n in SINGLE], SINGLE),
    "spaCy's tags": ("cats", [{"power": "power" in tags, "water": "water" in tags} for tags in TAGS], TAGS),
    "spaCy's no tag": ("cats", [{"value": 1, "food": 0}, {"value": 0, "food": 0}, {}], [["value"], [], []]),
    "numbered labels": ("label", [{"label": 1}, {"label": 0}, {"label": 1}], ["1", "0", "1"]),
    "Argilla": (
        "topic",
        [
            [{"user_id": "a", "value": "gas", "status": "discarded"}, *({"user_id": u, "value": n} for u in "bc")]
            for n in SINGLE
        ],
        SINGLE,
    ),
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("tool", OBJECTS)
def test_labels_are_taken_out_of_objects(labelled, tool, name):
    column, values, expected = OBJECTS[tool]
    assert read(labelled(values, column, name), labels=[column]) == (TEXTS, expected)


def test_objects_in_parquet_and_as_pandas_prints_them(labelled, tmp_path):
    _, values, _ = OBJECTS["GitHub"]
    pq.write_table(pa.table({"text": TEXTS, "labels": values}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == (TEXTS, TAGS)
    assert read(labelled(map(repr, values), "labels", "a.csv")) == (TEXTS, TAGS)


@pytest.mark.parametrize(
    "cells",
    [
        ["power", "water#power", "power#water"],
        ["{power}", "{water}", "{power,water}"],
        ["{power,NULL}", '{"water"}', '{power,"water"}'],
        ["[power]", "[water]", "[power, water]"],
        ["('power',)", "('water',)", "('power', 'water')"],
        ["{'power'}", "{'water'}", "{'water', 'power'}"],
        ["power", "water", "['power' 'water']"],
        ["__label__power", "__label__water", "__label__power __label__water"],
    ],
)
def test_lists_as_programs_write_them(labelled, cells):
    found = read(labelled(cells, name="a.csv"))[1]
    assert list(map(sorted, found)) == [TAGS[0], TAGS[2] if "#" in cells[1] else TAGS[1], TAGS[2]]


@pytest.mark.parametrize(
    "cells",
    [
        ["C#", "F#", "Issue #7"],
        ["(none)", "[EU] power", "{other}"],
        ["note: a", "Kids' [old]", "size (5')"],
        ["1.1", "2", "("],
    ],
)
def test_names_that_only_look_like_syntax_are_kept(labelled, cells):
    assert read(labelled(cells, name="a.csv"))[1] == cells


def test_a_hash_that_could_be_part_of_a_name_asks(labelled):
    cells = ["FOOD#PRICE", "FOOD#TASTE", "ROOM#PRICE"]
    with pytest.raises(InputError, match=r"--tag-separator '#'.*--tag-separator none"):
        read(labelled(cells))
    assert read(labelled(cells), tag_separator="#")[1] == [cell.split("#") for cell in cells]
    assert read(labelled(cells), tag_separator="none")[1] == cells


@pytest.mark.parametrize("separator", [None, ","])
@pytest.mark.parametrize(
    "cell",
    [
        '["power", "wat',
        '{"choices": ["power"',
        'c("power", "water")',
        "array(['power'], dtype=object)",
        "[np.str_('power')]",
        "{name=power, id=3}",
        "[power, water",
        '[[0, 4, "THING"]]',
        [[0, 4, "THING"]],
    ],
)
def test_syntax_that_is_not_understood_is_refused(labelled, cell, separator):
    with pytest.raises(InputError, match=r"row 2: .* not a label or a list of labels"):
        read(labelled(["power", cell, "water"]), tag_separator=separator)


def test_scores_are_not_labels(labelled):
    with pytest.raises(InputError, match=r"column 'cats'.* only numbers; write names or 0/1 flags"):
        read(labelled([{"power": 0.9, "water": 0.1}] * 3, "cats"))


def test_label_studio_json(write):
    path = write("a.json", label_studio(*([choices([name])] for name in SINGLE)))
    assert read(path) == (TEXTS, SINGLE)
    assert read(path, text=["data.text"], labels=["annotations.result.value.choices"]) == (TEXTS, SINGLE)
    with pytest.raises(InputError, match=r"no column 'data\.body'.*'data\.text'"):
        read(path, text=["data.body"])
    unlabelled = write("b.jsonl", as_lines({"data": {"text": text}} for text in TEXTS))
    assert texts_of(read_table(unlabelled), Columns()) == TEXTS


def test_a_skipped_task_is_not_a_row_without_tags(write, caplog):
    cancelled = [{"was_cancelled": True, "result": [choices(["gas"])]}]
    path = write("a.json", label_studio([choices(TAGS[2])], cancelled, [], [{"result": []}], texts="abcd"))
    assert read(path) == (["a", "d"], [TAGS[2], []])
    assert "Leaving out 2" in caplog.text


def test_answers_to_two_questions_are_not_merged(write):
    path = write("a.json", label_studio(*([choices([name]), choices(["calm"], "tone")] for name in SINGLE)))
    topic, tone, both = (read(path, labels=[name])[1] for name in offered(path))
    assert (topic, tone, both) == (SINGLE, ["calm"] * 3, [[name, "calm"] for name in SINGLE])


def test_people_who_disagree_are_not_merged(write, labelled):
    answers = [[{"result": [choices([name])]} for name in (*tags, tags[0])] for tags in TAGS]
    responses = [[{"user_id": f"u{user}", "value": name} for user, name in enumerate(tags)] for tags in TAGS]
    for path in (write("a.json", label_studio(*answers)), labelled(responses)):
        assert [read(path, labels=[name])[1] for name in offered(path)] == [SINGLE, TAGS]
    path = labelled(TAGS, "topic.responses")
    assert [read(path, labels=[name])[1] for name in offered(path, labels=["topic.responses"])] == [SINGLE, TAGS]


def test_zendesk(write):
    fields = [[{"id": 71, "value": name}, {"id": 72, "value": "web"}] for name in SINGLE]
    rows = zip(TEXTS, TAGS, fields, strict=True)
    tickets = [{"subject": text, "tags": tags, "custom_fields": own} for text, tags, own in rows]
    path = write("a.json", json.dumps({"tickets": tickets, "count": 3, "next_page": None}))
    assert read(path, text=["subject"], labels=["tags"]) == (TEXTS, TAGS)
    first = offered(path, text=["subject"], labels=["custom_fields"])[0]
    assert read(path, text=["subject"], labels=[first]) == (TEXTS, SINGLE)


def test_labelbox(labelled):
    def project(name):
        answer = {"feature_id": f"f-{name}", "name": "Topic", "radio_answer": {"name": name, "classifications": []}}
        return {"cl7": {"name": "Repairs", "labels": [{"id": "x", "annotations": {"classifications": [answer]}}]}}

    path = labelled(map(project, SINGLE), "projects")
    assert read(path, labels=offered(path, labels=["projects"])[:1])[1] == SINGLE


def test_ground_truth(labelled):
    path = labelled([{"class-name": name, "confidence": 0.9, "job-name": "job/7"} for name in SINGLE], "job-metadata")
    assert read(path, labels=offered(path, labels=["job-metadata"])[:1])[1] == SINGLE
    maps = [{"class-map": {str(SINGLE.index(tag)): tag for tag in tags}, "type": "multilabel"} for tags in TAGS]
    path = labelled(maps, "job-metadata")
    assert read(path, labels=offered(path, labels=["job-metadata"])[:1])[1] == TAGS


def test_a_path_keeps_bare_choices_and_a_mistyped_one_is_refused(labelled):
    path = labelled(OBJECTS["Label Studio's choices"][1], name="a.csv")
    assert read(path, labels=["label.choices"])[1] == TAGS
    with pytest.raises(InputError, match=r"no column 'label\.choice'.*'label\.choices'"):
        read(path, labels=["label.choice"])


def test_rejected_and_ignored_rows_are_not_learned(write, caplog):
    answers = ["accept", "reject", "ignore"]
    rows = [{"text": text, "label": "power", "answer": answer} for text, answer in zip(TEXTS, answers, strict=True)]
    path = write("a.jsonl", as_lines(row | {"_task_hash": 1} for row in rows))
    assert read(path) == (TEXTS[:1], ["power"])
    assert "Leaving out 2 rejected" in caplog.text
    assert read(path, labels=["answer"]) == (TEXTS[:2], answers[:2])
    assert texts_of(read_table(path), Columns()) == TEXTS
    replies = write("b.jsonl", as_lines([rows[0] | {"answer": "Try the fuse"}, *rows[1:]]))
    assert read(replies)[0] == TEXTS
    untidy = write("c.jsonl", as_lines([rows[0], rows[1] | {"answer": " Reject."}, rows[2] | {"answer": "later"}]))
    assert read(untidy)[0] == TEXTS[::2]


def test_prodigy_choices(write):
    rows = [{"text": text, "accept": tags, "answer": "accept"} for text, tags in zip(TEXTS, TAGS, strict=True)]
    assert read(write("a.jsonl", as_lines([*rows, rows[0] | {"answer": "ignore"}]))) == (TEXTS, TAGS)


def test_repeated_columns_are_one_list(write):
    header = ["Summary", "Labels", "Key", "Labels", "Team", "Team"]
    rows = [[text, tags[0], "K-1", "".join(tags[1:]), tags[0], tags[0]] for text, tags in zip(TEXTS, TAGS, strict=True)]
    path = write("a.csv", as_csv(header, rows[0], header, *rows[1:]))
    assert read(path, text=["summary"]) == (TEXTS, TAGS)
    assert read(path, text=["summary"], labels=["team"]) == (TEXTS, SINGLE)


@pytest.mark.parametrize(
    ("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t"), ("a", "\t"), ("a.xlsx", "")]
)
def test_a_missing_header_is_suspected_and_the_remedy_keeps_every_row(write, name, delimiter):
    rows = list(zip(SINGLE, TEXTS, strict=True))
    path = write(name, as_csv(*rows, delimiter=delimiter or ","))
    if name == "a.xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    if path.suffix:
        with pytest.raises(InputError, match=r"seems to have no header.*--no-header --text-column 2,"):
            read(path)
    assert read(path, no_header=True, text=["2"], labels=["1"]) == (TEXTS, SINGLE)


def test_a_column_number_is_not_matched_with_a_cell_of_data(write):
    path = write("a.csv", as_csv(*zip("212", TEXTS, strict=True)))
    with pytest.raises(InputError, match="--no-header"):
        texts_of(read_table(path), Columns(["2"]))
    from_pandas = write("b.csv", as_csv(["", "0", "1"], *zip("012", SINGLE, TEXTS, strict=True)))
    assert read(from_pandas, text=["1"], labels=["0"]) == (TEXTS, SINGLE)


def test_quotes_do_not_hide_the_delimiter_of_a_file_without_a_header(write):
    long = ["one\ntwo\nthree\nfour"] * 20
    stray = ['"Great start', "bad end"]
    for texts, content in [(long, as_csv(*([text, "a"] for text in long))), (stray, "\ta\n".join([*stray, ""]))]:
        assert read_table(write("a.csv", content), ReadOptions(no_header=True)).cells("1") == texts


def test_one_column_without_a_header(write, caplog):
    texts = ["Well, it drips", "", "text", "No light"]
    path = write("a.csv", "\n".join(texts))
    assert texts_of(read_table(path, ReadOptions(no_header=True)), Columns(["2"])) == texts
    read_table(write("b.csv", "No light\nIt drips\n"))
    assert "--no-header" in caplog.text


def test_a_folder_for_each_label(write, tmp_path):
    for name in ("all/train/power", "all/train/water/.cache"):
        (tmp_path / name).mkdir(parents=True)
    write("all/train/power/1.txt", "No light\r\nat all\r\n", "utf-8-sig")
    write("all/train/water/2", "Café tap drips", "utf-16")
    write("all/train/water/.cache/3.txt", "hidden")
    write("all/train/README", "About")
    assert read(tmp_path / "all/train") == (["About", "No light\nat all", "Café tap drips"], [None, "power", "water"])
    assert read_table(tmp_path / "all/train").cells("file") == ["README", "power/1.txt", "water/2"]
    with pytest.raises(InputError, match=r"too deep.*all.train\.$"):
        read(tmp_path / "all")
    write("all/train/water/more.csv", "text,label\n")
    with pytest.raises(InputError, match=r"more\.csv is a table"):
        read(tmp_path / "all/train")


RASA = """version: "3.1"
nlu:
- intent: no
  examples: |
    - no light in the [hall](room)
    - - 5 degrees in [it]{"entity": "room", "value": "hall"} [sic]
- synonym: hall
  examples: |
    - corridor
- intent: faq/water
  examples:
  - text: |
      a tap drips
    metadata: {mood: calm}
"""


def test_rasa(write):
    texts = ["no light in the hall", "- 5 degrees in it [sic]", "a tap drips"]
    assert read(write("nlu.yml", RASA)) == read(write("piped", RASA)) == (texts, ["no", "no", "faq/water"])
    for content in ("stories: []", "nlu: [", "- a", "nlu:\n- intent: [a]\n  examples: '- b'"):
        with pytest.raises(InputError, match="is not Rasa's YAML"):
            read(write("other.yaml", content))


def test_a_model_reads_an_export_whatever_it_was_trained_on(write, labelled):
    plain, export = labelled(SINGLE), write("a.json", label_studio(*([choices([name])] for name in SINGLE)))
    for trained_on, scored_on in [(plain, export), (export, plain)]:
        examples, columns = read_examples([trained_on], Columns())
        scored, _ = read_examples([scored_on], columns, label_set=build_label_set(examples))
        assert (scored.texts, scored.targets) == (TEXTS, {"label": SINGLE})


@pytest.mark.parametrize("form", ["nested", "no header"])
def test_the_commands_remember_paths_and_numbers(run, write, tmp_path, encoder, form):
    texts, labels = toy.tickets(60)
    if form == "nested":
        path, always = write("a.json", label_studio(*([choices([name])] for name in labels), texts=texts)), []
        columns = ["--text-column", "data.text", "--label-column", "annotations.0.result.value.choices"]
    else:
        path, always = write("a.csv", as_csv(*zip(labels, texts, strict=True))), ["--no-header"]
        columns = ["--text-column", "2", "--label-column", "1"]
    model = tmp_path / "model"
    code, _, errors = run("train", path, "--out", model, *toy.flags(encoder), *columns, *always)
    assert code == 0, errors
    assert "60 rows" in json.loads(run("evaluate", model, path, "--json", *always)[1])["source"]
    predictions = [row["prediction"] for row in csv.DictReader(run("predict", model, path, *always)[1].splitlines())]
    assert sum(found == label for found, label in zip(predictions, labels, strict=True)) > 45
