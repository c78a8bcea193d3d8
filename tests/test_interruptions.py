"""Nothing is lost to Ctrl-C, a full disk or a damaged folder."""

import errno
import json
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file, save_file

from hf_labelemb import InputError, TextClassifier
from hf_labelemb.training.callbacks import ShowProgress
from tests import toy


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained(), tmp_path / "model")


@pytest.fixture
def sigterm_fails():
    """A SIGTERM that training does not catch fails the test, and does not end pytest."""
    previous = signal.signal(signal.SIGTERM, lambda *_: pytest.fail("SIGTERM was not caught"))
    yield
    signal.signal(signal.SIGTERM, previous)


@pytest.mark.usefixtures("sigterm_fails")
@pytest.mark.parametrize(
    ("step", "stop"), [(11, signal.SIGINT), (16, signal.SIGTERM)], ids=["Ctrl-C within an epoch", "SIGTERM at its end"]
)
def test_a_stop_then_resume_ends_as_an_unbroken_run_does(run, encoder, tmp_path, monkeypatch, step, stop):
    def train(out, *flags, seed=0):
        texts, labels = toy.tickets(seed=seed)
        data = toy.write_csv(tmp_path / "tickets.csv", text=texts, label=labels)
        return run("train", data, "--out", tmp_path / out, *toy.flags(encoder, refit=True), *flags)

    def interrupt(self, args, state, control, **_):
        if state.global_step == step:
            signal.raise_signal(stop)

    with monkeypatch.context() as patch:
        patch.setattr(ShowProgress, "on_step_end", interrupt)
        assert train("broken")[0] == 128 + stop
    assert not (tmp_path / "broken").exists()
    assert "Add --resume" in train("broken")[2]
    assert "had other data" in train("broken", "--resume", seed=1)[2]
    assert train("broken", "--resume")[0] == train("whole")[0] == 0
    resumed, whole = (load_file(tmp_path / name / "model.safetensors") for name in ("broken", "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_overwrite_drops_an_unfinished_run_only_once_training_begins(run, encoder, tmp_path, monkeypatch):
    def train(data, *flags):
        return run("train", data, "--out", tmp_path / "m", *toy.flags(encoder, epochs=1), *flags)[0]

    def checkpoints():
        return [path.name for path in tmp_path.glob("m.checkpoints/*/checkpoint-*")]

    def interrupt(self, args, state, control, **_):
        if state.global_step == last_step:
            signal.raise_signal(signal.SIGINT)

    texts, labels = toy.tickets()
    data, last_step = toy.write_csv(tmp_path / "tickets.csv", text=texts, label=labels), 3
    monkeypatch.setattr(ShowProgress, "on_step_end", interrupt)
    assert train(data) == 130
    (tmp_path / "m.checkpoints" / "notes.txt").write_text("mine")
    for mistake in (["typo.jsonl"], [data, "--label-column", "team"], [data, "--encoder", tmp_path]):
        assert (train(*mistake, "--overwrite"), checkpoints()) == (1, ["checkpoint-3"])
    last_step = 2
    assert (train(data, "--overwrite", "--seed", 1), checkpoints()) == (130, ["checkpoint-2"])
    assert train(data, "--resume", "--seed", 1) == 0
    assert [path.name for path in (tmp_path / "m.checkpoints").iterdir()] == ["notes.txt"]


def test_a_full_disk_leaves_the_old_model_whole(copied, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path.name: path.read_bytes() for path in copied.iterdir()}
    classifier = TextClassifier.from_pretrained(copied).remove_labels(["tech"])
    monkeypatch.setattr("hf_labelemb.persistence.saving.model_card", full)  # the weights are written by then
    with pytest.raises(OSError, match="No space"):
        classifier.save_pretrained(copied)
    assert {path.name: path.read_bytes() for path in copied.iterdir()} == before
    assert list(copied.parent.iterdir()) == [copied]


def test_a_model_loads_with_no_room_for_temporary_files(trained, tmp_path, monkeypatch, caplog):
    texts = toy.tickets(9)[0]
    expected = TextClassifier.from_pretrained(trained()).classify(texts)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    assert TextClassifier.from_pretrained(trained()).classify(texts) == expected
    assert "Set TMPDIR" in caplog.text


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("damage", ["cut short", "missing"])
def test_a_damaged_folder_is_refused(copied, name, damage):
    content = (copied / name).read_bytes()
    (copied / name).unlink()
    if damage == "cut short":
        (copied / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"Cannot load the model|There is no model"):
        TextClassifier.from_pretrained(copied)


def test_missing_weights_are_never_filled_in_at_random(copied):
    weights = load_file(copied / "model.safetensors")
    save_file({name: weights[name] for name in weights.keys() - {"label_vectors"}}, copied / "model.safetensors")
    with pytest.raises(InputError, match=r"do not match its config.json \('label_vectors'\)"):
        TextClassifier.from_pretrained(copied)


def test_a_newer_format_asks_for_an_upgrade(copied):
    config = json.loads((copied / "config.json").read_text())
    (copied / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        TextClassifier.from_pretrained(copied)
