"""Published tokenizers, learned ones, and what each knows of its special tokens."""

import json
import random
import shutil

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.learning import sample
from seqtune.data.tokenize import Tokenizer
from seqtune.data.vocabularies import new_tokenizer, open_tokenizer, read_tokenizer
from seqtune.hub import ModelFiles
from seqtune.recipe.model import TokenizerSettings

CHANCE = random.Random(0)
LEXICON = ["".join(CHANCE.choices("etaoinshrdlué", k=CHANCE.randint(2, 8))) for _ in range(1500)]
PROSE = [" ".join(CHANCE.choices(LEXICON, [1 / r for r in range(1, 1501)], k=12)) + "." for _ in range(400)]
DNA = ["".join(CHANCE.choices("ACGT", k=300)) for _ in range(30)]
PHONEMES = [" ".join(CHANCE.choices(["AH0", "AH1", "B", "K", "NG", "S+"], k=5)) for _ in LEXICON]
ODD = ["Héllo,  Wörld! don't", " a\tb\nc ", "中文 🙂", "x = f(1) ."]
KINDS = ["bpe", "wordpiece", "unigram"]


def ids_of(tokenizer, text, alphabet="text"):
    return tokenizer.encode([text], alphabet).ids.tolist()


def wrapped(tokenizer, text, alphabet="text"):
    before, after = tokenizer.template(1).specials
    return [*before.tolist(), *ids_of(tokenizer, text, alphabet), *after.tolist()]


def reopened(tokenizer, folder):
    tokenizer.save(folder)
    return read_tokenizer(ModelFiles("saved", {}, folder)), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("distilbert/distilgpt2", {"bos": 50256, "eos": 50256}),
        ("google-t5/t5-small", {"pad": 0, "eos": 1, "unk": 2}),
        ("google/bert_uncased_L-2_H-128_A-2", {"pad": 0, "unk": 100, "bos": 101, "eos": 102, "mask": 103}),
    ],
)
def test_published_text_tokenizers_encode_decode_and_save_as_transformers_does(published, tmp_path, name, roles):
    files = published(name, weights=False)
    ours, theirs = read_tokenizer(files), transformers.AutoTokenizer.from_pretrained(files.folder)
    again, theirs_again = reopened(ours, tmp_path)
    assert ours.special_ids == again.special_ids == open_tokenizer(name).special_ids == roles
    assert set(ours.ordinary_ids) == set(range(len(theirs))) - set(theirs.all_special_ids)
    assert ours.sentinel_ids == ([*range(32099, 31999, -1)] if "t5" in name else [])
    for text in [*ODD, "the <unk> of"]:
        expected = theirs(text)["input_ids"]
        assert wrapped(ours, text) == wrapped(again, text) == theirs_again(text)["input_ids"] == expected
        assert ours.decode([[*expected, ours.size + 3]]) == [theirs.decode(expected, skip_special_tokens=True)]
    typed = "a [SEP] [MASK] </s> <pad> <|endoftext|> b"
    assert set(ids_of(ours, typed)) & set(roles.values()) <= {ours.unknown_id}
    assert len(ours.spans([typed], "text")[0]) == len(ids_of(ours, typed))


def test_gpt2_is_read_from_its_vocabulary_and_merges(published, tmp_path):
    files = published("distilbert/distilgpt2", weights=False)
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(files.folder / name, tmp_path)
    whole = read_tokenizer(files)
    for bare in (read_tokenizer(ModelFiles("x", files.config, tmp_path)), open_tokenizer(str(tmp_path))):
        assert [wrapped(bare, text) for text in ODD] == [wrapped(whole, text) for text in ODD]
        assert bare.decode([ids_of(bare, text) for text in ODD]) == ODD
        assert bare.special_ids == whole.special_ids


def test_gena_lm_gives_the_reference_ids(public_data):
    folder = public_data.parent / "gena"
    tokenizer = open_tokenizer(str(folder / "dense"))
    expected = json.loads((folder / "dense" / "expected.json").read_text())
    for record in (folder / "sequences.fasta").read_text().split(">")[1:]:
        name, *lines = record.splitlines()
        sequence = "".join(lines)
        assert wrapped(tokenizer, sequence, "dna") == expected[name]["input_ids"]
        assert tokenizer.decode([expected[name]["input_ids"]]) == [sequence.replace("N", "")]
        assert "".join(sequence[a:b] for a, b in tokenizer.spans([sequence], "dna")[0]) == sequence
    assert tokenizer.template(2).input_segments == [0, 1]
    assert [part.tolist() for part in tokenizer.template(2).specials] == [[1], [2], [2]]


def test_a_token_for_a_run_of_n_spans_the_run(tmp_path):
    words = ["[UNK]", "-", "A", "C", "G", "T", "AC"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, [("A", "C")]))
    backend.model.unk_token = "[UNK]"
    backend.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex("N{10,}"), "-")
    backend.add_special_tokens(["[UNK]", "-"])
    backend.save(str(tmp_path / "t2t.json"))
    tokenizer, sequence = open_tokenizer(str(tmp_path / "t2t.json")), "N" * 10 + "AC" + "N" * 12 + "GNT"
    assert ids_of(tokenizer, sequence, "dna") == [1, 6, 1, 4, 0, 5]
    assert tokenizer.spans([sequence], "dna")[0].tolist() == [[0, 10], [10, 12], [12, 24], [24, 25], [25, 26], [26, 27]]


def test_a_bare_vocabulary_keeps_its_case_and_its_kmers(tmp_path):
    def bare(words):
        (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
        return open_tokenizer(str(tmp_path / "vocab.txt"))

    kmers = bare([a + b for a in "ACGT" for b in "ACGT"])
    assert kmers.decode([wrapped(kmers, "ACGT", "dna")]) == ["ACGT"]
    assert kmers.spans(["ACGT"], "dna")[0].tolist() == [[0, 2], [1, 3], [2, 4]]
    protein = bare("LAGVESIKRDTPNQFYHMCWX")
    assert (protein.by_letter, kmers.by_letter) == (True, False)
    assert protein.decode([wrapped(protein, "MKV", "protein")]) == ["MKV"]
    assert reopened(protein, tmp_path)[1]("M K V")["input_ids"] == wrapped(protein, "MKV", "protein")


def test_what_is_no_tokenizer_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("some words")
    (tmp_path / "other.json").write_text("{}")
    for name in ("notes.txt", "other.json", ".", "missing/tokenizer.json"):
        with pytest.raises(UserError):
            open_tokenizer(str(tmp_path / name))


def test_a_tokenizer_with_no_offsets_still_finds_its_spans():
    tokenizer = new_tokenizer("dna", DNA, TokenizerSettings(kind="bpe", vocab_size=60))
    text = "ACGTTRGACCA"
    assert np.array_equal(Tokenizer._spans_of(tokenizer, [text]), tokenizer.spans([text], "dna"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("alphabet", "texts", "size"), [("text", PROSE, 400), ("text", PROSE, 60), ("dna", DNA, 80)])
def test_learning_is_repeatable_and_saves_for_transformers(tmp_path, kind, alphabet, texts, size):
    settings = TokenizerSettings(kind=kind, vocab_size=size)
    first, *others = (new_tokenizer(alphabet, iter(texts), settings) for _ in range(3))
    again, theirs = reopened(first, tmp_path)
    assert {other.identity() for other in (*others, again)} == {first.identity()}
    assert (first.size, first.alphabet) == (size, alphabet)
    for text in texts[:5]:
        assert wrapped(first, text, alphabet) == theirs(text)["input_ids"]
        assert first.decode([wrapped(first, text, alphabet)]) == [text]
        assert len(ids_of(first, text, alphabet)) < 0.85 * len(text)


@pytest.mark.parametrize(
    ("style", "expected", "size"),
    [("encoder", [2, 5, 6, 3], 10), ("causal", [2, 5, 6], 10), ("seq2seq", [5, 6, 3], 110)],
)
def test_each_style_has_its_template(tmp_path, style, expected, size):
    again, theirs = reopened(new_tokenizer("dna", [], style=style), tmp_path)
    assert wrapped(again, "AC", "dna") == theirs("AC")["input_ids"] == expected
    assert again.special_ids == {"pad": 0, "unk": 1, "bos": 2, "eos": 3, "mask": 4}
    assert (again.size, again.sentinel_ids, again.by_letter) == (size, [*range(10, size)], True)
    assert again.ordinary_ids.tolist() == [5, 6, 7, 8, 9]


def test_a_published_tokenizer_gains_the_tokens_that_a_style_needs(published):
    gpt2 = read_tokenizer(published("distilbert/distilgpt2", weights=False))
    encoder = gpt2.styled("encoder")
    assert encoder.special_ids == {"bos": 50256, "eos": 50256, "pad": 50257, "mask": 50258}
    assert wrapped(encoder, "a cat") == [50256, *ids_of(gpt2, "a cat"), 50256]


def test_phonemes_are_words_and_spellings_are_letters(tmp_path):
    tokenizer, theirs = reopened(new_tokenizer("text", LEXICON, style="seq2seq", targets=PHONEMES), tmp_path)
    assert len(ids_of(tokenizer, "AH0 S+ NG")) == 3
    assert len(ids_of(tokenizer, "hello")) == 1 + 5
    assert tokenizer.size < 50
    texts = [*LEXICON[:20], *PHONEMES[:20], "AH0  AH01"]
    assert tokenizer.decode([wrapped(tokenizer, text) for text in texts]) == texts
    assert theirs(texts)["input_ids"] == [wrapped(tokenizer, text) for text in texts]


def test_letters_stay_letters_beside_prose():
    shouted = [f"{text} ACGT AC" for text in PROSE]
    described = new_tokenizer("dna", DNA, style="seq2seq", targets=shouted)
    assert len(ids_of(described, DNA[0], "dna")) == len(DNA[0])
    assert described.decode([ids_of(described, shouted[0])]) == shouted[:1]
    defined = new_tokenizer("text", LEXICON, style="seq2seq", targets=PROSE)
    assert len(ids_of(defined, "theatre")) == 7
    assert len(ids_of(defined, PROSE[0])) < 0.8 * len(PROSE[0])


TRANSLATOR = new_tokenizer("text", PROSE, style="seq2seq", targets=PROSE[::-1])


@given(st.lists(st.one_of(st.text(), st.sampled_from([" ", "[SEP]", "[PAD]", "[UNK]", *ODD]))).map("".join))
def test_a_vocabulary_for_prose_loses_nothing(text):
    assert TRANSLATOR.decode([wrapped(TRANSLATOR, text)]) == [text]


def test_a_large_corpus_is_sampled_evenly_and_says_so(monkeypatch):
    monkeypatch.setattr(sample, "MOST_LETTERS", 50_000)
    drawn = sample.draw(["A" * 500_000, "C" * 500_000], "dna")
    letters = "".join(drawn.texts)
    assert 35_000 < len(letters) <= 50_000
    assert 0.35 < letters.count("A") / len(letters) < 0.65
    assert [notice.code for notice in drawn.notices] == ["tokenizer-sampled"]


@pytest.mark.parametrize(
    ("kind", "name", "content", "alphabet"),
    [
        ("bpe", "a.fa", "".join(f">r\n{sequence}\n" for sequence in DNA), "dna"),
        ("wordpiece", "a.txt", "\n".join(PROSE), "text"),
        ("unigram", "a.csv", "\n".join(["y,text", *(f"1,{text}" for text in PROSE)]), "text"),
    ],
    ids=KINDS,
)
def test_the_command_writes_a_folder_that_suits_every_style(cli, tmp_path, kind, name, content, alphabet):
    (tmp_path / name).write_text(content)
    outcome = cli("tokenizer", name, "--kind", kind, "--vocab-size", 150, "--out", "t", "--json")
    assert outcome.json == {"tokenizer": "t", "kind": kind, "alphabet": alphabet, "vocab_size": 150, "warnings": []}
    assert json.loads((tmp_path / "t" / "tokenizer.json").read_text())["model"]["type"].lower() == kind
    text = DNA[0] if alphabet == "dna" else PROSE[0]
    for style, size in [("encoder", 150), ("causal", 150), ("seq2seq", 250)]:
        styled = open_tokenizer("t").styled(style)
        assert (styled.size, styled.decode([wrapped(styled, text, alphabet)])) == (size, [text])


def test_the_command_says_what_it_cannot_do(cli, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(PROSE[:5]))
    assert [w["code"] for w in cli("tokenizer", "a.txt", "--json").json["warnings"]] == ["vocabulary-smaller"]
    (tmp_path / "tokenizer" / "config.json").write_text("{}")
    for flags, message in [
        (["--kind", "words"], "bpe, wordpiece, unigram"),
        (["--vocab-size", 8, "--out", "t"], "Raise the vocabulary size"),
        ([], "holds a model"),
    ]:
        outcome = cli("tokenizer", "a.txt", *flags)
        assert (outcome.status, message in outcome.err) == (2, True)
