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


@pytest.mark.parametrize("step", [11, 16], ids=["within an epoch", "at its end"])
def test_ctrl_c_then_resume_ends_as_an_unbroken_run_does(run, encoder, tmp_path, monkeypatch, step):
    def train(out, *flags, seed=0):
        texts, labels = toy.tickets(seed=seed)
        data = toy.write_csv(tmp_path / "tickets.csv", text=texts, label=labels)
        return run("train", data, "--out", tmp_path / out, *toy.flags(encoder, refit=True), *flags)

    def interrupt(self, args, state, control, **_):
        if state.global_step == step:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(ShowProgress, "on_step_end", interrupt)
        assert train("broken")[0] == 130
    assert not (tmp_path / "broken").exists()
    assert "Add --resume" in train("broken")[2]
    assert "had other data" in train("broken", "--resume", seed=1)[2]
    assert train("broken", "--resume")[0] == train("whole")[0] == 0
    resumed, whole = (load_file(tmp_path / name / "model.safetensors") for name in ("broken", "whole"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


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
