import html
import re

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from hf_labelemb import ARCHITECTURES, InputError, TextClassifier
from hf_labelemb.cards.card import as_text, model_card
from hf_labelemb.models.base import LabelEmbeddingModel
from hf_labelemb.models.registry import MODEL_CLASSES
from hf_labelemb.persistence.saving import save_folder
from tests import toy

AWKWARD = ["<script>alert(1)</script>", "a|b\\|c", "[x](y) ![z](w)", "*a* _b_ `c` ~~d~~", "&amp; # {{ 7 }}", "退款"]
WIDGET = ["my refund is late", "crash\n---\nlicense: mit\n```"]


def cells(markdown):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    return [html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", page)]


def saved_card(classifier, folder, **details):
    classifier.save_pretrained(folder, **details)
    return ModelCard.load(folder / "README.md")


def test_the_card_gives_the_paper_and_the_real_scores(trained, architecture):
    card, entry = ModelCard.load(trained(architecture) / "README.md"), ARCHITECTURES[architecture]
    scores = TextClassifier.from_pretrained(trained(architecture)).model.config.provenance["scores"]
    assert (card.data.pipeline_tag, card.data.library_name) == ("text-classification", "transformers")
    results = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert results["calibration_error"] == round(scores["calibration_error"], 4)
    billing, table = scores["tasks"]["label"]["labels"]["billing"], cells(card.text)
    assert table[table.index("billing") :][3:5] == [f"{billing['f1']:.3f}", str(billing["rows"])]
    for expected in (entry.paper_url, entry.description.strip(), scores["source"]):
        assert expected in card.text
    assert "pip install" not in card.text


def test_chosen_details_outlive_a_reload_and_scores_follow_a_label_edit(trained, tmp_path):
    details = {"license": "mit", "language": "no", "datasets": ["org/tickets"], "widget": WIDGET, "notes": "Made up."}
    saved_card(TextClassifier.from_pretrained(trained()), tmp_path / "a", **details)
    classifier = TextClassifier.from_pretrained(tmp_path / "a").rename_label("billing", "money")
    card = saved_card(classifier, tmp_path / "b")
    assert (card.data.license, card.data.language, card.data.datasets) == ("mit", ["no"], ["org/tickets"])
    assert [example["text"] for example in card.data.widget] == WIDGET
    for example, row in zip(card.data.widget, classifier.predict_proba(WIDGET), strict=True):
        shown = {one["label"]: one["score"] for one in example["output"]}
        assert shown == pytest.approx(dict(zip(classifier.classes_, row, strict=True)), abs=1e-4)
    assert card.data.eval_results is None
    assert "No scores are recorded" in card.text
    assert "Made up." in card.text
    assert "billing" not in card.content


@pytest.mark.parametrize("text", AWKWARD)
def test_markup_stays_text(text):
    assert cells(f"| a |\n|---|\n| {as_text(text)} |") == [text]


def test_label_names_stay_text_in_the_table_and_the_metadata(trained, tmp_path):
    classifier, names = TextClassifier.from_pretrained(trained()), [AWKWARD[0], "09", "null"]
    for old, new in zip(toy.TOPICS, names, strict=True):
        classifier.rename_label(old, new)
    card = saved_card(classifier, tmp_path / "model", widget=AWKWARD)
    assert {*names, *AWKWARD} <= set(cells(card.text))
    assert {one["label"] for one in card.data.widget[0]["output"]} == set(names)
    assert "label: '09'" in (tmp_path / "model" / "README.md").read_text()


def test_only_an_encoder_on_the_hub_is_a_base_model(trained):
    classifier = TextClassifier.from_pretrained(trained())
    assert model_card(classifier.model, classifier.tokenizer).data.base_model is None
    classifier.model.config.provenance["settings"]["encoder"] = "org/encoder"
    assert model_card(classifier.model, classifier.tokenizer).data.base_model == "org/encoder"


def test_each_task_lists_its_labels(make, tmp_path):
    classifier = make(epochs=1).fit(*toy.three_tasks(), descriptions={"high": "cannot wait"})
    card = saved_card(classifier, tmp_path / "model")
    assert re.findall("### (.+)", card.text) == ["team", "priority", "tags"]
    table, threshold = cells(card.text), classifier.model.config.decisions["tags"].threshold_of("money")
    assert table[table.index("high") + 1] == "cannot wait"
    assert table[table.index("money") + 1] == f"{threshold:.3f}"


def test_an_unknown_detail_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="licence='mit'"):
        TextClassifier.from_pretrained(trained()).save_pretrained(tmp_path / "model", licence="mit")


@pytest.mark.parametrize("model_class", [one for one in MODEL_CLASSES if not issubclass(one, LabelEmbeddingModel)])
def test_a_model_that_does_not_classify_gets_a_plain_card_and_no_handler(hub, run, trained, model_class, tmp_path):
    tokenizer = TextClassifier.from_pretrained(trained()).tokenizer
    config = model_class.config_class(vocab_size=len(tokenizer), provenance={"scores": {"recall": 0.25}})
    save_folder(model_class(config), tokenizer, tmp_path / "model")
    assert run("push", tmp_path / "model", "org/model")[0] == 0
    files = hub.models["org/model"].files
    card = ModelCard(files["README.md"].decode())
    assert (card.data.pipeline_tag, cells(card.text)[:2]) == (None, ["recall", "0.250"])
    assert "Vendrov" in card.text
    assert "handler.py" not in files


def test_a_save_keeps_each_edited_card_and_no_other(trained, tmp_path):
    classifier, card = TextClassifier.from_pretrained(trained()), tmp_path / "README.md"
    classifier.save_pretrained(tmp_path)
    classifier.save_pretrained(tmp_path, notes="Another card.")
    assert not list(tmp_path.glob("README.edited*"))
    edits = {card.read_text("utf-8") + "Added at the end.\n", card.read_text("utf-8").replace("Another", "My")}
    for edit in edits:
        card.write_text(edit, "utf-8")
        classifier.save_pretrained(tmp_path)
    assert {path.read_text("utf-8") for path in tmp_path.glob("README.edited*")} == edits
    assert card.read_text("utf-8") not in edits
