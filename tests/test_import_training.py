"""Each tool's record trains as it is, given a model, data and a length."""

import pytest
from helpers import RESIDUES, events, gc_table, sentences, sequences, write_csv
from record_fixtures import GENA, SEARCH, SIMPLE, json_lines, saved, t5_round, trainer_state

import seqtune
from seqtune.api.records import import_record
from seqtune.errors import UserError


def pairs(folder):
    table = gc_table(80)
    return write_csv(
        folder / "pairs.csv", {"seq": table["sequence"], "seq_ext": sequences(80, seed=1), "target": table["y"]}
    )


def proteins(folder):
    return saved(
        folder, "".join(f">p{n}|{n % 3}\n{each}\n" for n, each in enumerate(sequences(80, RESIDUES))), "p.fasta"
    )


def corpus(folder):
    return saved(folder, "\n".join(sentences(600)), "corpus.txt")


def table(folder):
    return write_csv(folder / "gc.csv", gc_table(80))


def translations(folder):
    return saved(folder, json_lines({"in": each, "out": each[::-1]} for each in sentences(80)), "t.jsonl")


@pytest.mark.parametrize(
    ("record", "data", "task", "third_rate"),
    [
        (GENA, pairs, "regression", 1e-4 * 2 / 100),
        (SEARCH, proteins, "classification", 1e-5),
        (SIMPLE, corpus, "mlm", 2e-4 / 2),
        (trainer_state(), table, "regression", 3e-5 / 3),
        (json_lines([t5_round(), t5_round("out")]), translations, "seq2seq", 1e-3 * (1 - 1 / 99_999)),
    ],
    ids=["gena", "determined", "simpletransformers", "trainer", "t5maru"],
)
def test_a_record_trains_at_its_own_rate(tmp_path, record, data, task, third_rate):
    flags = {"model": "scratch:tiny", "steps": 3, "baselines": False, "device": "cpu", "quiet": True}
    flags |= {"target": "y"} if data is table else {}  # a Trainer state names no columns
    run = seqtune.train(data(tmp_path), recipe=saved(tmp_path, record), out=tmp_path / "run", **flags)
    assert (run.result["task"], run.result["steps"]) == (task, 3)
    assert events(run, "train")[-1]["lr"] == pytest.approx(third_rate, rel=1e-4)
    with pytest.raises(UserError, match="part of a run"):
        import_record(tmp_path / "record.txt", out=run.path / "recipe.yaml", quiet=True)
