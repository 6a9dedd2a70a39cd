"""Tokenizers, windows and the plan of batches."""

import json
import shutil

import numpy as np
import pytest
import transformers
from helpers import batch_of, sentences
from hypothesis import given
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.plan import Plan, micro_batches
from seqtune.data.tokenize import Tokens
from seqtune.data.vocabularies import new_tokenizer, read_tokenizer
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.hub import find_model

DNA = new_tokenizer("dna", [])
AWKWARD = ["Héllo, Wörld!", "naïve  café\tand 中文", "UPPER lower MiXed", "x" * 120, "don't stop [MASK] 3.14", "🙂 ok"]


def numbered(lengths, max_length, long="window"):
    """Rows whose tokens are 100, 101, ..., so that a window shows where it came from."""
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return EncodedRows([Tokens(np.arange(offsets[-1]) + 100, offsets)], DNA.template(1), max_length, long)


def with_vocabulary(models, folder, words):
    shutil.copy(f"{models['bert']}/config.json", folder)
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
    return read_tokenizer(find_model(str(folder)))


@pytest.mark.parametrize(
    "name", ["google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2", "FacebookAI/roberta-base"]
)
def test_published_tokenizers_match_transformers(published, name):
    files = published(name, weights=False)
    texts = [*AWKWARD, "word " * 300]  # MiniLM's file would cut this at 128
    theirs = transformers.AutoTokenizer.from_pretrained(files.folder)
    for inputs in ([texts], [texts, texts[::-1]]):
        expected = [token for row in theirs(*inputs, split_special_tokens=True)["input_ids"] for token in row]
        assert batch_of(read_tokenizer(files), inputs, "text", 1000).tokens.tolist() == expected


@pytest.mark.parametrize("max_length", [8, 9, 14])
def test_pairs_are_cut_and_typed_as_in_transformers(models, max_length):
    pairs = [sentences(60, 1, 9), sentences(60, 1, 9, seed=1)]
    batch = batch_of(read_tokenizer(find_model(models["bert"])), pairs, "text", max_length)
    theirs = transformers.AutoTokenizer.from_pretrained(models["bert"])(*pairs, truncation=True, max_length=max_length)
    assert batch.tokens.tolist() == [token for row in theirs["input_ids"] for token in row]
    assert batch.segments.tolist() == [segment for row in theirs["token_type_ids"] for segment in row]


@pytest.mark.parametrize("family", ["protbert", "esm"])
def test_each_residue_is_one_token_and_a_foreign_one_is_unknown(models, family):
    tokenizer = read_tokenizer(find_model(models[family]))
    assert tokenizer.alphabet == "protein"
    expected = [tokenizer.vocabulary.get(letter, tokenizer.unknown_id) for letter in "MKJJ*UT"]
    assert tokenizer.encode(["MKJJ*UT"], "protein").ids.tolist() == expected
    assert expected.count(tokenizer.unknown_id) == 3


def test_a_model_that_writes_u_is_given_u(models, tmp_path):
    assert with_vocabulary(models, tmp_path, "ACGU").encode(["TAT"], "dna").ids.tolist() == [8, 5, 8]


def test_a_kmer_vocabulary_is_given_overlapping_kmers(models, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    tokenizer = with_vocabulary(models, tmp_path, [a + b for a in "ACGT" for b in "ACGT"])
    assert tokenizer.encode(["ACGT"], "dna").ids.tolist() == [tokenizer.vocabulary[w] for w in ("AC", "CG", "GT")]


def test_scratch_text_tokenizer_is_repeatable_and_spells_anything():
    first, second = (new_tokenizer("text", sentences(300)) for _ in range(2))
    assert first.vocabulary == second.vocabulary
    assert first.unknown_id not in first.encode(AWKWARD, "text").ids


@given(st.integers(1, 400), st.integers(3, 60))
def test_windows_cover_every_token_within_the_limit(length, max_length):
    pack = numbered([7, length], max_length).pack(np.array([1]))
    assert set(pack.tokens[~pack.special]) == set(range(107, 107 + length))
    assert pack.lengths.max() <= max_length
    assert (len(pack.lengths) == 1) == (length + 2 <= max_length)
    for window in pack.tokens.reshape(len(pack.lengths), -1):
        assert [window[0], window[-1]] == [DNA.vocabulary["[CLS]"], DNA.vocabulary["[SEP]"]]
        assert (np.diff(window[1:-1]) == 1).all()


def test_truncation_keeps_the_start_and_counts_what_is_lost():
    encoded = numbered([10, 4, 5], 6, "truncate")
    pack = encoded.pack(np.array([0]))
    assert pack.tokens[~pack.special].tolist() == [100, 101, 102, 103]
    [notice] = encoded.notices(np.arange(3))
    assert (notice.code, notice.count) == ("truncated", 2)
    assert "losing 7 of all 19 tokens" in notice.message


def test_a_limit_with_no_room_is_refused():
    with pytest.raises(UserError, match="leaves no room"):
        encode_rows(DNA, [["ACGT"]], "dna", 2, "window")


def test_each_epoch_is_a_new_shuffle_that_needs_no_replay():
    rows = np.arange(100, 125)
    plan = Plan([rows], [6], 10, False, seed=1)
    steps = [plan.rows_at(step).tolist() for step in range(1, 7)]
    assert list(map(len, steps)) == [10, 10, 5] * 2
    assert sorted(steps[0] + steps[1] + steps[2]) == sorted(steps[3] + steps[4] + steps[5]) == rows.tolist()
    assert steps[0] != steps[3]
    assert Plan([rows], [6], 10, False, seed=1).rows_at(5).tolist() == steps[4]
    assert Plan([rows], [6], 10, False, seed=2).rows_at(5).tolist() != steps[4]


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40), st.integers(1, 500))
def test_micro_batches_hold_each_row_once_near_the_budget(lengths, budget):
    encoded = numbered(lengths, 64)
    parts = micro_batches(np.arange(len(lengths)), encoded, budget)
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    assert all(0 < encoded.sizes[part].sum() <= budget + encoded.sizes[part].max() for part in parts)
