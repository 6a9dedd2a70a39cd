"""The tokens task."""

import numpy as np
import pytest
import torch
import transformers
from helpers import RESIDUES, codes, job_of, read_csv, sentences, sequences, write_csv
from safetensors.torch import load_file
from sklearn import metrics

import seqtune
from seqtune.errors import UserError
from seqtune.training.loop import accumulate_gradients

QUICK = {"quiet": True, "baselines": False, "split": "random"}


def after_g(sequence):
    return "n" + "".join("y" if letter == "G" else "n" for letter in sequence[:-1])


def kinds(sequence):
    return "".join("HEC"[RESIDUES.index(letter) % 3] for letter in sequence)


def fasta(path, rows):
    path.write_text("".join(f">r{number}\n{row}\n" for number, row in enumerate(rows)))
    return path


def test_it_learns_through_windows_and_scores_only_what_the_mask_leaves(cli, tmp_path):
    dna = sequences(200, shortest=10, longest=70)
    masks = ["00" + "1" * (len(row) - 2) for row in dna]
    labels = ["xx" + after_g(row)[2:] for row in dna]
    files = [fasta(tmp_path / "dna.fa", dna), "--labels", fasta(tmp_path / "labels.fa", labels)]
    files += ["--mask", fasta(tmp_path / "mask.fa", masks)]
    result = cli("train", *files, "--max-length", 34, "--steps", 60, "--split", "random", "--out", "run", "--json").json
    assert result["task"] == "tokens"
    assert result["metrics"]["test"]["accuracy"] > 0.99
    assert result["baselines"]["window"]["test"]["accuracy"] > 0.99
    assert result["baselines"]["constant"]["test"]["accuracy"] == pytest.approx(0.75, abs=0.05)
    low, high = result["intervals"]["test"]["accuracy"]
    assert low <= result["metrics"]["test"]["accuracy"] <= high

    assert cli("predict", "run", files[0], "--out", "said.csv").status == 0
    said = [row["prediction"] for row in read_csv("said.csv")]
    assert list(map(len, said)) == list(map(len, dna))
    truth, predicted = ([label for row in rows for label in row[2:]] for rows in (labels, said))
    scores = cli("evaluate", "run", *files, "--json").json["metrics"]
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert scores["mcc"] == pytest.approx(metrics.matthews_corrcoef(truth, predicted))


def test_a_word_takes_its_first_piece_as_in_transformers(models):
    texts = [f"cats {text}" for text in sentences(60)]
    tags = [" ".join("PET" if word.startswith(("cat", "dog")) else "O" for word in text.split()) for text in texts]
    seqtune.train({"text": texts, "tags": tags}, target="tags", model=models["bert"], steps=2, out="run", **QUICK)
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model")
    backbone, head = transformers.AutoModel.from_pretrained("run/model"), load_file("run/model/head.safetensors")
    for text, said in zip(texts[:5], seqtune.load("run").predict(texts[:5]), strict=True):
        inputs = tokenizer(text.split(), is_split_into_words=True, return_tensors="pt")
        first = [inputs.word_ids().index(word) for word in range(len(text.split()))]
        logits = backbone(**inputs).last_hidden_state[0, first] @ head["out.weight"].T + head["out.bias"]
        assert said.split() == [["O", "PET"][place] for place in logits.argmax(dim=1)]


@pytest.mark.filterwarnings("ignore:The limit is")
def test_letters_that_share_a_token_each_get_a_label_and_the_limit_is_told():
    dna = sequences(60)
    data, sets = {"sequence": dna, "y": list(map(after_g, dna))}, {"tokenizer.kind": "bpe", "tokenizer.vocab_size": 40}
    run = seqtune.train(data, target="y", steps=2, max_length=8, set=sets, out="run", **QUICK)
    assert codes(run.result["warnings"])["shared-tokens"] > 0
    said = seqtune.load("run").predict([*dna[:3], "A"])
    assert list(map(len, said)) == [*map(len, dna[:3]), 1]


def test_the_loss_is_the_mean_over_positions_however_the_batch_is_cut(models):
    proteins = sequences(8, RESIDUES, 5, 60)
    job = job_of({"sequence": proteins, "y": list(map(kinds, proteins))}, target="y", model=models["esm"], dropout=0.0)
    rows, found = np.arange(8), []
    for job.token_budget in (10_000, 40):
        found.append((accumulate_gradients(job, 1, rows), [each.clone() for each in job.optimizer.gradients()]))
        job.optimizer.zero_grad()
    torch.testing.assert_close(*found)
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["esm"])
    backbone = transformers.AutoModel.from_pretrained(models["esm"])
    states = torch.cat([backbone(**tokenizer(row, return_tensors="pt"))[0][0, 1:-1] for row in proteins])
    targets = torch.tensor(["CEH".index(label) for label in kinds("".join(proteins))])
    torch.testing.assert_close(found[0][0], torch.nn.functional.cross_entropy(job.network.head(states), targets))


def test_cutting_rows_is_refused():
    dna = sequences(30)
    path = write_csv("rows.csv", {"sequence": dna, "y": list(map(after_g, dna))})
    with pytest.raises(UserError, match="labels every position"):
        seqtune.train(path, target="y", long="truncate", **QUICK)
