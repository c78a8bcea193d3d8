import pytest

import hf_labelemb
from hf_labelemb import InputError
from hf_labelemb.curation.label_errors import Audit
from hf_labelemb.curation.pool import Pool
from tests import toy
from tests.curation.pools import pool_of, read_csv


def test_only_the_wrong_rows_are_suspect_and_not_those_of_a_rare_label():
    pool, labels = pool_of([200, 100, 8, 1])
    labels[0], labels[3], labels[250] = None, "parcel", "refund"
    found = Audit(pool, labels)
    assert {(one.row, one.given, one.suggested) for one in found.suspects()} == {
        (3, "parcel", "refund"),
        (250, "refund", "parcel"),
    }
    assert (found.conflicts(), found.twins()) == ([], [])


def test_a_missing_tag_and_a_wrong_one_are_found():
    pool, labels = pool_of([150, 150, 150], noise=0.05)
    tags = [[] if label == "login" else [label, "shop"] for label in labels]
    tags[0], tags[400] = ["refund"], ["parcel"]
    assert {one.row: one.suggested for one in Audit(pool, tags).suspects()} == {0: ["refund", "shop"], 400: []}


def test_copies_do_not_vouch_for_each_other_and_their_conflicts_are_listed():
    pool, labels = pool_of([40, 40])
    rows = [*range(80), *[0] * 30, 50]
    copied = Pool([pool.texts[row] for row in rows], pool.embedded[rows], pool.embed)
    found = Audit(copied, ["parcel", *labels[1:], *["parcel"] * 30, "refund"])
    assert {one.row for one in found.suspects()} == {0, *range(80, 111)}
    assert found.conflicts() == [[50, 110]]
    assert found.to_check()[-1].row == 50


def test_labels_with_mixed_texts_or_one_name_are_twins():
    pool, labels = pool_of([150, 60, 60])
    labels[:150:3], labels[150] = ["money back"] * 50, "Parcels"
    twins = [(one.kept, one.merged, one.same_name) for one in Audit(pool, labels).twins()]
    assert twins == [("parcel", "Parcels", True), ("refund", "money back", False)]


def planted():
    texts, labels = toy.tickets(90)
    return [*texts, "refund invoice charge payment price"], [*labels, "tech"]


def test_labels_come_back_in_their_own_type(encoder):
    texts, labels = planted()
    first = hf_labelemb.audit(texts, list(map(list(toy.TOPICS).index, labels)), encoder=encoder)[0]
    assert (first.row, first.given, first.suggested) == (90, 0, 1)
    with pytest.raises(InputError, match="at least 10 distinct"):
        hf_labelemb.audit(texts[:5], labels[:5], encoder=encoder)
    with pytest.raises(InputError, match="one column of labels"):
        hf_labelemb.audit(texts, {"a": labels, "b": labels}, encoder=encoder)


def test_the_command_names_the_file_and_row(run, encoder, tmp_path):
    texts, labels = planted()
    files = [
        toy.write_csv(tmp_path / "a.csv", text=texts[:80], label=labels[:80]),
        toy.write_csv(tmp_path / "b.csv", text=[*texts[80:], texts[0]], label=[*labels[80:], "billing"]),
    ]
    code, printed, _ = run("audit", *files, "--encoder", encoder, "--out", tmp_path / "out.csv")
    assert (code, "different labels: 1" in printed) == (0, True)
    rows = {(row["file"], row["row"]): row for row in read_csv(tmp_path / "out.csv")}
    assert rows[str(files[1]), "12"]["suggested"] == "billing"
    assert rows[str(files[1]), "13"]["conflict"] == f"{files[0]}, row 2"
