import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from hf_labelemb import InputError, Label, TextClassifier
from hf_labelemb.apps.labelling import build_app
from hf_labelemb.curation.answers import AnswerFile, Record
from hf_labelemb.curation.label_errors import Audit
from hf_labelemb.curation.labelling import Labelling
from hf_labelemb.data.columns import Columns, read_examples
from tests import toy
from tests.browser import open_page
from tests.curation.pools import pool_of

MARKUP = "<img src=x onerror=alert(1)>"


def stored(path):
    """What `train` reads from the file."""
    examples, _ = read_examples([path], Columns())
    return dict(zip(examples.texts, examples.targets["label"], strict=True))


def answer(labelling, names):
    text = labelling.state()["text"]
    labelling.answer(text, names(text) if callable(names) else names)
    labelling.planner.submit(int).result()  # after the plans before it
    return text


def true_label(text):
    return [text.split()[4]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers.jsonl"


def test_answers_skips_and_undos_are_in_the_file_at_once_and_after_a_restart(path):
    pool, _ = pool_of([20, 20])
    labelling = Labelling(pool, AnswerFile(path, [Record.of(pool.texts[0], "refund", "given")]))
    named, skipped, none, undone = (answer(labelling, names) for names in ([" new "], None, [], ["slip"]))
    labelling.undo()
    assert labelling.state()["text"] == undone
    assert stored(path) == {pool.texts[0]: "refund", named: "new", none: "none of these"}
    again, asked = Labelling(pool, AnswerFile(path)), []
    assert {label["name"] for label in again.state()["labels"]} == {"refund", "new"}
    while again.state()["text"]:
        asked.append(answer(again, true_label))
    assert sorted(asked) == sorted({*pool.texts[1:]} - {named, skipped, none})


def test_with_tags_a_skipped_text_is_not_one_without_tags(path):
    pool, _ = pool_of([20, 20])
    labelling = Labelling(pool, AnswerFile(path, tags=True))
    one, _, none = (answer(labelling, names) for names in (["a"], None, []))
    assert stored(path) == {one: ["a"], none: []}
    assert AnswerFile(path).tags


def test_names_give_the_first_guess(path):
    labelling = Labelling(
        pool_of([20, 20, 20])[0], AnswerFile(path), list(map(Label, ["C1", "login", "parcel", "refund"]))
    )
    for _ in range(4):
        state = labelling.state()
        assert [label["name"] for label in state["labels"]][::3] == [*true_label(state["text"]), "C1"]
        answer(labelling, None)


def test_the_estimate_comes_from_random_rows_that_taught_it_nothing(path):
    labelling = Labelling(pool_of([60, 60])[0], AnswerFile(path))
    for turn in range(60):
        assert (labelling.state()["estimate"] is None) == (turn < 50)
        # Half of the random rows get a label of their own, which a model that had seen them would know.
        answer(labelling, [f"odd {turn}"] if turn % 10 == 4 else true_label)
    estimate = labelling.state()["estimate"]
    assert (estimate.rows, estimate.accuracy) == (12, 0.5)
    assert (estimate.low, estimate.high) == pytest.approx((0.254, 0.746), abs=1e-3)


def test_the_next_text_never_waits_for_a_plan(path):
    labelling, release = Labelling(pool_of([40, 40])[0], AnswerFile(path)), threading.Event()
    busy = labelling.planner.submit(release.wait, 10)
    for _ in range(80):
        labelling.answer(labelling.state()["text"], ["refund"])
    assert (busy.done(), len(labelling.next_plan), len(stored(path))) == (False, 1, 80)
    release.set()


def test_an_audit_corrects_a_copy_of_the_data_and_undo_restores_it(path):
    pool, labels = pool_of([30, 30])
    given = ["parcel", *labels[1:]]
    records = [Record.of(*pair, "given") for pair in zip(pool.texts, given, strict=True)]

    def start():
        return Labelling(pool, AnswerFile(path, records), suspects=Audit(pool, given).to_check())

    state = start().state()
    assert (state["given"], state["labels"][0]["name"], state["to_check"]) == (["parcel"], "refund", 1)
    answer(start(), ["refund"])
    assert (stored(path), start().state()["text"]) == (dict(zip(pool.texts, labels, strict=True)), None)
    start().undo()
    assert stored(path)[pool.texts[0]] == "parcel"


def test_no_other_file_is_taken_for_the_answers(run, path):
    path.write_text('{"text": "mine", "label": "a"}\n')
    data = toy.write_csv(path.with_name("texts.csv"), text=["refund"])
    assert "row 1 is not an answer" in run("label", data, "--out", path, "--port", 0)[2]
    assert "already reads" in run("label", path, "--out", path)[2]
    assert path.read_text() == '{"text": "mine", "label": "a"}\n'
    with pytest.raises(InputError, match="cannot take tags"):
        AnswerFile(path.with_name("new.jsonl"), [Record.of("refund", "a", "given")], tags=True)


def test_only_its_own_page_can_read_or_answer(path):
    pool, own = pool_of([5, 5])[0], {"X-Labelemb": "1"}
    client = TestClient(build_app(Labelling(pool, AnswerFile(path))), "http://127.0.0.1")
    body, other = {"text": pool.texts[0], "labels": ["a"]}, {"Origin": "http://other.example"}
    assert client.get("/api/state", headers=other).status_code == 403
    assert client.post("/api/answer", json=body, headers=other).status_code == 403
    assert client.get("/api/state", headers=own | {"Host": "other.example"}).status_code == 400
    asked = client.options("/api/answer", headers=other | {"Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in asked.headers
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
    assert client.post("/api/answer", json=body | {"labels": [" "]}, headers=own).status_code == 409
    assert not path.exists()
    assert [client.post("/api/answer", json=body, headers=own).status_code for _ in range(2)] == [200, 409]


@contextmanager
def served(*arguments):
    """Yield the page's address, and then kill its server."""
    command = [sys.executable, "-m", "hf_labelemb", "label", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@pytest.mark.slow
def test_in_a_browser_forty_answers_by_keyboard_outlive_a_kill(run, encoder, path):
    from playwright.sync_api import expect

    texts, labels = toy.tickets(60)
    truth = {f"{text} {MARKUP}": label for text, label in zip(texts, labels, strict=True)}
    data, given = toy.write_csv(path.with_name("texts.csv"), text=list(truth)), {}
    before = data.read_bytes()

    def wait_for(count):
        expect(page.locator("#progress")).to_have_text(f"{count} labelled, in answers.jsonl")

    def label_until(count):
        while len(given) < count:
            wait_for(len(given))
            text, names = page.locator("#text").text_content(), page.locator("#labels bdi").all_text_contents()
            given[text] = name = truth[text].replace("tech", MARKUP)
            is_new = name not in names
            page.keyboard.type(
                f"{name}\n" if is_new else f"{name[:4]}\n" if len(given) % 4 == 0 else str(names.index(name) + 1)
            )
        wait_for(count)

    with open_page("about:blank") as page:
        with served(data, "--out", path, "--encoder", encoder) as address:
            page.goto(address)
            label_until(21)
            page.keyboard.press("ArrowLeft")
            expect(page.locator("#text")).to_have_text(given.popitem()[0])
        page.keyboard.press("1")
        expect(page.locator("#problem")).to_contain_text("not saved")
        with served(data, "--out", path, "--encoder", encoder) as address:
            page.set_viewport_size({"width": 390, "height": 750})
            page.goto(address)
            label_until(40)
            assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 390)
    assert (stored(path), data.read_bytes()) == (given, before)
    assert run("train", path, "--out", path.with_name("model"), *toy.flags(encoder))[0] == 0
    assert TextClassifier.from_pretrained(path.with_name("model")).model.config.provenance["training_rows"] == 40
