"""The hypernym, entailment and retrieval models, from the command line to the Auto classes."""

import json
import random

import numpy as np
import pytest
import torch
from transformers import AutoModel, pipeline

from hf_labelemb import InputError
from hf_labelemb.data.captions import read_captions
from hf_labelemb.data.edges import Edges
from hf_labelemb.data.pairs import read_text_pairs
from hf_labelemb.persistence.loading import load_folder
from hf_labelemb.persistence.saving import save_folder
from hf_labelemb.runtime.order import HypernymPredictor
from hf_labelemb.training.callbacks import Checkpoints
from hf_labelemb.training.order import fit_entailment, fit_retrieval
from hf_labelemb.training.order_hypernyms import fit_hypernyms
from tests import toy

ANIMALS = {"poodle": "dog", "beagle": "dog", "dog": "animal", "cat": "animal", "animal": "thing", "oak": "plant"}
ANIMALS |= {"rose": "plant", "plant": "thing"}
WORDS = [word for words in toy.TOPICS.values() for word in words]
SMALL = {"embedding_size": 16, "min_steps": 0, "batch_size": 32, "epochs": 8, "learning_rate": 0.02}


def sets(**settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def pairs_file(path, count=400, seed=0):
    """A hypothesis follows when its word is in the premise."""
    chance, rows = random.Random(seed), []
    for row in range(count):
        *said, unsaid = chance.sample(WORDS, 4)
        rows.append((" ".join(said), *[(said[1], "entailment"), (unsaid, "neutral")][row % 2]))
    return toy.write_csv(path, **dict(zip(("premise", "hypothesis", "label"), zip(*rows, strict=True), strict=True)))


def images_file(path, copies=1):
    """An image for each word, whose features name that word."""
    chance = random.Random(0)
    rows = [
        {"image": f"{word}{copy or ''}", "captions": [toy.sentence([word], chance) for _ in range(8)], "features": own}
        for word, own in zip(WORDS, np.eye(len(WORDS)).tolist(), strict=True)
        for copy in range(copies)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def animals(tmp_path_factory):
    trained = fit_hypernyms(Edges.of(list(ANIMALS), list(ANIMALS.values())), {"batch_size": 200})
    folder = tmp_path_factory.mktemp("animals") / "model"
    save_folder(trained.model, trained.tokenizer, folder)
    return folder


def test_a_table_knows_exactly_what_the_edges_imply(animals):
    predictor, terms = HypernymPredictor(*load_folder(animals)), [*ANIMALS, "thing"]
    for term in terms:
        above, others = [term], [other for other in terms if other != term]
        while above[-1] in ANIMALS:
            above.append(ANIMALS[above[-1]])
        answers = predictor.judge([term] * len(others), others)
        assert {other for other, one in zip(others, answers, strict=True) if one["label"] == "hypernym"} == {*above[1:]}


def test_terms_that_differ_only_in_case_are_reported(caplog):
    fit_hypernyms(Edges.of(["poodle", "Dog"], ["dog", "animal"]), {"epochs": 0})
    assert "kept apart" in caplog.text
    assert "'Dog'" in caplog.text


def test_asking_about_terms(animals, run, tmp_path):
    assert run("order", "ask", animals, "poodle", "animal")[1].startswith("yes")
    answer = json.loads(run("order", "ask", animals, "animal", "poodle", "--json")[1])
    stock = pipeline("text-classification", str(animals))({"text": "animal", "text_pair": "poodle"})
    assert stock == {"label": "not_hypernym", "score": pytest.approx(answer["score"])}
    found = json.loads(run("order", "ancestors", animals, "poodle", "--json")[1])
    assert {one["term"] for one in found if one["score"] > 0.5} == {"dog", "animal", "thing"}
    assert found[-1]["term"] == "plant"
    assert "Did you mean 'poodle'?" in run("order", "ask", animals, "podle", "dog")[2]
    assert "needs a retrieval model" in run("order", "search", animals, "x.csv", "--caption", "a dog")[2]
    test = toy.write_csv(
        tmp_path / "t.csv", child=["cat", "cat", "oak"], parent=["thing", "dog", "dog"], label=[1, 0, 1]
    )
    scores = json.loads(run("order", "evaluate", animals, test, "--json")[1])
    assert (scores["accuracy"], scores["precision"], scores["recall"]) == (2 / 3, 1, 0.5)


def test_a_text_encoder_places_a_new_term(run, encoder, tmp_path):
    texts, topics = toy.tickets(90)
    names, model = [f"t{row}" for row in range(90)], tmp_path / "model"
    edges = toy.write_csv(tmp_path / "e.csv", child=[*names, *toy.TOPICS, "help"], parent=[*topics, *["help"] * 3, ""])
    terms = toy.write_csv(tmp_path / "t.csv", term=names, text=texts)
    flags = ["--terms", terms, "--encoder", encoder, *sets(**SMALL, point_size=16)]
    assert "held-out pairs, before a final training" in run("order", "hypernyms", edges, "--out", model, *flags)[1]
    for term in ("refund my invoice", "t1"):
        found = json.loads(run("order", "ancestors", model, term, "--top=2", "--json")[1])
        assert {one["term"] for one in found} == {"billing", "help"}
    assert texts[0] not in (model / "config.json").read_text()


def test_a_resumed_run_ends_where_a_whole_one_does(tmp_path, monkeypatch):
    edges = Edges.of(list(ANIMALS), list(ANIMALS.values()))
    settings = {"preset": "paper", "batch_size": 4, "epochs": 3, "checkpoint_steps": 7}
    whole = fit_hypernyms(edges, settings).model.state_dict()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "on_save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fit_hypernyms(edges, settings, checkpoints=tmp_path)
    with pytest.raises(InputError, match="other data"):
        fit_hypernyms(Edges(edges.terms, edges.pairs[1:]), settings, checkpoints=tmp_path)
    torch.testing.assert_close(fit_hypernyms(edges, settings, checkpoints=tmp_path).model.state_dict(), whole)


def test_entailment_through_the_stock_pipeline(run, encoder, tmp_path):
    model, flags = tmp_path / "model", ["--encoder", encoder, *sets(**SMALL)]
    assert run("order", "entailment", pairs_file(tmp_path / "a.csv"), "--out", model, *flags)[0] == 0
    assert json.loads(run("order", "evaluate", model, pairs_file(tmp_path / "b.csv", 60, 1), "--json")[1])["f1"] >= 0.95
    queries = [("bug late refund", "late"), ("late", "bug late refund"), ("the bug " * 200 + "parcel", "parcel")]
    asked = [json.loads(run("order", "ask", model, *query, "--json")[1]) for query in queries]
    assert [one["label"] for one in asked] == ["entailment", "not_entailment", "entailment"]
    pipe = pipeline("text-classification", str(model))
    stock = pipe([{"text": first, "text_pair": second} for first, second in queries], batch_size=3)
    assert stock == [{"label": one["label"], "score": pytest.approx(one["score"], abs=1e-5)} for one in asked]
    with pytest.raises(InputError, match="pairs of texts"):
        pipe("one text alone")


@pytest.mark.parametrize("preset", ["accurate", "paper"])
def test_every_preset_trains_and_reloads(encoder, preset, tmp_path):
    settings = {"preset": preset, "encoder": encoder, "recurrent_size": 8, "precision": "float32"} | SMALL
    settings |= {"epochs": 1}
    for number, trained in enumerate(
        [
            fit_entailment(read_text_pairs(pairs_file(tmp_path / "a.csv", 40)), settings),
            fit_retrieval(read_captions(images_file(tmp_path / "a.jsonl")), settings),
            fit_hypernyms(Edges.of(WORDS[1:], WORDS[:-1]), settings | {"term_encoder": "text"}),
        ]
    ):
        save_folder(trained.model, trained.tokenizer, folder := tmp_path / str(number))
        loaded = type(trained)(AutoModel.from_pretrained(folder), load_folder(folder)[1])
        torch.testing.assert_close(loaded.points(["bug", "my parcel"]), trained.points(["bug", "my parcel"]))
        assert encoder not in (folder / "config.json").read_text()


def test_retrieval_from_precomputed_features(run, encoder, tmp_path):
    train, test, model = images_file(tmp_path / "a.jsonl", 7), images_file(tmp_path / "b.jsonl"), tmp_path / "model"
    flags = ["--encoder", encoder, *sets(**SMALL | {"epochs": 4}, point_size=32)]
    assert "20 held-out images" in run("order", "retrieval", train, "--out", model, *flags)[1]
    scores = json.loads(run("order", "evaluate", model, test, "--json")[1])
    assert min(scores["caption_recall_at_1"], scores["image_recall_at_1"]) >= 0.9
    assert "refund" in json.loads(run("order", "search", model, test, "--image=refund", "--json")[1])[0]["caption"]

    names = toy.write_csv(tmp_path / "names.csv", image=WORDS)
    search = ["order", "search", model, names, "--caption", "my parcel", "--json"]
    assert "cannot compute them itself" in run(*search)[2]
    np.save(tmp_path / "f.npy", np.eye(len(WORDS)))
    assert json.loads(run(*search, "--features", tmp_path / "f.npy")[1])[0]["image"] == "parcel"
    np.save(tmp_path / "f.npy", np.eye(len(WORDS))[:, :4])
    assert "have 4 features each" in run(*search, "--features", tmp_path / "f.npy")[2]


def test_retrieval_from_image_files(run, encoder, tmp_path):
    images = pytest.importorskip("PIL.Image")
    vision, model = toy.save_image_encoder(tmp_path / "vision"), tmp_path / "model"
    colours = {"bug": "red", "late": "blue", "price": "lime"}
    for word, colour in colours.items():
        images.new("RGB", (12, 9), colour).save(tmp_path / f"{word}.png")
    table = toy.write_csv(tmp_path / "a.csv", image=[f"{word}.png" for word in colours], captions=list(colours))
    flags = ["--encoder", encoder, "--image-encoder", vision, *sets(**SMALL | {"epochs": 30})]
    assert run("order", "retrieval", table, "--out", model, *flags)[0] == 0
    assert str(tmp_path) not in (model / "config.json").read_text()
    search = ["order", "search", model, table, "--image-encoder", vision, "--json", "--image"]
    assert json.loads(run(*search, tmp_path / "late.png")[1])[0]["caption"] == "late"
    (tmp_path / "bug.png").write_text("not an image")
    assert "a.csv, row 2: cannot read the image" in run(*search, "bug.png")[2]


@pytest.mark.parametrize(
    ("command", "content", "flags", "message"),
    [
        ("hypernyms", "child,parent\na,b\nb,a", [], "the edges form a cycle, 'a' is a 'b' is a 'a'"),
        ("hypernyms", "child,parent\na,b\n,b", [], "row 3 has no child"),
        ("hypernyms", "from,to\na,b", [], "need the columns `child` and `parent`"),
        ("hypernyms", "child,parent\na,b", ["--set=negative=2"], "Did you mean 'negatives'"),
        ("hypernyms", "child,parent\na,b", ["--encoder=org/name"], "Set term_encoder=text"),
        ("entailment", "premise,hypothesis,label\na,b,0\na,c,2", [], "row 3 has the label '2'"),
        ("entailment", "premise,hypothesis,label\na,b,yes\na,c,-", [], "all have the same answer"),
        ("entailment", "premise,hypothesis,label\na,b,yes", ["--set=min_tags=1"], "no setting 'min_tags'"),
        ("retrieval", "image,captions\na.png,x\nb.png,", [], "row 3: the image 'b.png' has no caption"),
        ("retrieval", "image,captions\na.png,x\nb.png,y", [], "row 2: there is no image at"),
        ("retrieval", 'image,captions,features\na,x,"[1, 2]"\nb,y,[1]', [], "all of one length"),
    ],
)
def test_a_mistake_gets_one_message(run, tmp_path, command, content, flags, message):
    (tmp_path / "data.csv").write_text(content)
    code, _, error = run("order", command, tmp_path / "data.csv", "--out", tmp_path / "model", *flags)
    assert (code, message in error) == (1, True), error
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.slow
def test_the_saved_code_runs_without_the_package(animals, encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    trained = fit_retrieval(read_captions(images_file(tmp_path / "a.jsonl")), SMALL | {"encoder": encoder, "epochs": 1})
    save_folder(trained.model, trained.tokenizer, tmp_path / "model")
    code = """
import json, sys, torch
sys.modules["hf_labelemb"] = None
from transformers import AutoModel, AutoTokenizer, pipeline
answer = pipeline("text-classification", sys.argv[1], trust_remote_code=True)({"text": "oak", "text_pair": "thing"})
model, tokenizer = (auto.from_pretrained(sys.argv[2], trust_remote_code=True) for auto in (AutoModel, AutoTokenizer))
scores = model(**tokenizer(["my bug"], return_tensors="pt"), image_features=torch.eye(15)).logits[0]
print(json.dumps([answer["label"], scores.tolist()]))
"""
    label, scores = json.loads(toy.python(code, animals, tmp_path / "model"))
    assert label == "hypernym"
    assert scores == pytest.approx((-trained.energies(torch.eye(15), ["my bug"]))[:, 0].tolist(), abs=1e-5)
