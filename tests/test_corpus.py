"""A language model's corpus: reading it in a stream, cutting it into blocks, splitting and caching it."""

import errno
import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seqtune import UserError
from seqtune.data.corpus import blocks, build, files, source, survey
from seqtune.data.readers.memory import from_memory
from seqtune.data.vocabularies import new_tokenizer, open_tokenizer
from seqtune.recipe import Recipe

DNA = new_tokenizer("dna", [])
LINES = [f"line {number} says" + " a word" * (number % 7) for number in range(200)]
TEXT = new_tokenizer("text", LINES)
CLS, SEP = 2, 3


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQTUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "corpora"


@pytest.fixture
def small_pieces(monkeypatch):
    """So that a small file crosses every boundary that a large one does."""
    for module, name, size in [(files, "PIECE", 64), (source, "PIECE", 64), (files, "_BATCH", 200)]:
        monkeypatch.setattr(module, name, size)
    monkeypatch.setattr(blocks, "_CHUNK", 5)
    monkeypatch.setattr(blocks, "_SPAN", 37)


def write(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return name


def bases(count, seed=0):
    return "".join(random.Random(seed).choices("ACGT", k=count))


def fasta(*sequences, width=60):
    wrapped = ("\n".join(s[start : start + width] for start in range(0, len(s), width)) for s in sequences)
    return "".join(f">record {number}\n{lines}\n" for number, lines in enumerate(wrapped))


def recipe(train, more=None, **data):
    return Recipe.from_flat({"data.train": train, **{f"data.{k}": v for k, v in data.items()}, **(more or {})})


def corpus_of(train, tokenizer=DNA, length=12, more=None, **data):
    return build(survey(recipe(train, more, **data), {}), tokenizer, length)


def rows_of(corpus, part=0):
    pack = corpus.pack(np.array(corpus.rows(part)))
    return [row.tolist() for row in np.split(pack.tokens, np.cumsum(pack.lengths))[:-1]]


def codes(corpus):
    return {notice.code: notice.count for notice in corpus.notices}


def test_lines_are_joined_into_full_blocks_and_the_last_is_kept(small_pieces):
    lines = [*LINES, "  typed [SEP] and <unk>", "a word " * 60 + "end"]
    corpus = corpus_of(write("a.txt", "\n\n".join(lines)), TEXT, 16, split="none")
    stream = [token for line in lines for token in [SEP, *TEXT.encode([line], "text").ids.tolist()]][1:]
    assert rows_of(corpus) == [[CLS, *stream[start : start + 14], SEP] for start in range(0, len(stream), 14)]
    pack = corpus.pack(np.array(corpus.rows(0)))
    assert (pack.special == np.isin(pack.tokens, [CLS, SEP])).all()
    assert corpus.tokens == (~pack.special).sum() == len(stream) - len(lines) + 1
    assert corpus.highest_id == max(stream)
    assert corpus.length_summary() == {"unit": "tokens", "min": pack.lengths.min(), "median": 16, "max": 16}
    assert corpus.sizes[np.array([len(pack.lengths) - 1, 0])].tolist() == [pack.lengths[-1], 16]


@pytest.mark.parametrize("width", [7, 63, 64, 1000])
def test_records_are_cleaned_and_cut_each_by_itself(small_pieces, width):
    records = [bases(333).lower().replace("t", "u"), "", bases(128, 1), "ACRG", bases(70) + "Y" + bases(70) + "Y"]
    corpus = corpus_of(write("a.fa", fasta(*records, width=width).replace("\n", "\r\n")), split="none")
    clean = [record.upper().replace("U", "T").replace("R", "?").replace("Y", "?") for record in records]
    expected = [record[start : start + 10].replace("?", "") for record in clean for start in range(0, len(record), 10)]
    assert DNA.decode(rows_of(corpus)) == expected
    assert codes(corpus) == {"rna-as-dna": 1, "unknown-letters": 2, "empty-rows": 1}
    assert (corpus.tokens, corpus.unknown) == (sum(map(len, records)), 3)
    assert '"R", "Y"; 3 in all' in corpus.notices[-1].message


def test_kmers_run_on_across_the_pieces_of_a_long_record(small_pieces):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(a + b + c for a in "ACGT" for b in "ACGT" for c in "ACGT")]
    kmers = open_tokenizer(write("vocab.txt", "\n".join(words)))
    [row] = rows_of(corpus_of(write("a.fa", fasta(bases(300))), kmers, 400))
    assert kmers.decode([row]) == [bases(300)]


def test_truncation_keeps_each_start_and_counts_the_rest():
    corpus = corpus_of(write("a.fa", fasta(bases(25), bases(10, 1))), split="none", long="truncate")
    assert DNA.decode(rows_of(corpus)) == [bases(10), bases(10, 1)]
    assert "1 longer row will be cut, losing 15 tokens" in corpus.notices[0].message


def test_blocks_of_n_are_left_out_even_at_the_start_of_a_chromosome():
    corpus = corpus_of(write("a.fa", fasta("N" * 200_000 + "NNNNNACGTA" + bases(50))), split="none")
    assert corpus.source.cleaner.alphabet == "dna"
    assert (codes(corpus)["gap-blocks"], corpus.counts()["train"], corpus.tokens) == (20_000, 6, 60)


def test_every_format_gives_the_same_corpus(small_pieces):
    records = "".join(json.dumps({"id": number, "text": line}) + "\n" for number, line in enumerate(LINES))
    names = [write("a.txt", "\n".join(LINES)), write("a.txt.gz", "\r\n".join(LINES)), write("a.jsonl", records)]
    corpora = [corpus_of(name, TEXT) for name in [*names, write("a.csv", "\n".join(["text", *LINES]))]]
    corpora.append(build(survey(recipe("memory"), {"train": from_memory({"text": LINES})}), TEXT, 12))
    assert len({corpus.fingerprint() for corpus in corpora}) == 1
    assert all(corpus.describe() == corpora[0].describe() for corpus in corpora)
    assert all(build(survey(c.source.recipe, {}), TEXT, 12).fingerprint() == c.fingerprint() for c in corpora[:-1])
    other = [corpus_of(names[0], TEXT, more={"seed": 1}), corpus_of(write("a.txt", "\n".join(LINES) + "s"), TEXT)]
    assert corpora[0].fingerprint() not in {corpus.fingerprint() for corpus in other}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    st.lists(st.integers(1, 400), min_size=1, max_size=4),
    st.sampled_from(["join", "lines", "windows"]),
    st.sampled_from([0.1, 0.5, 0.8]),
    st.integers(0, 3),
)
def test_each_token_is_in_exactly_one_part(small_pieces, lengths, cut, stride, seed):
    numbered = open_tokenizer(write("vocab.txt", "\n".join(["[UNK]", "[CLS]", "[SEP]", *map(str, range(1600))])))
    numbers = map(str, range(1600))
    name = write("a.txt", "\n".join(" ".join(next(numbers) for _ in range(length)) for length in lengths))
    corpus = corpus_of(name, numbered, more={"seed": seed}, blocks=cut, window_stride=stride)
    parts = [{token - 3 for row in rows_of(corpus, part) for token in row if token >= 3} for part in range(3)]
    assert sorted(token for part in parts for token in part) == list(range(sum(lengths)))
    assert corpus.tokens == sum(lengths)
    assert 0 in parts[0]
    assert ("no-validation" in codes(corpus)) == (not corpus.rows(1))


def test_windows_step_by_the_stride():
    corpus = corpus_of(write("a.fa", fasta(bases(25))), blocks="windows", window_stride=0.5, split="none")
    assert DNA.decode(rows_of(corpus)) == [bases(25)[start : start + 10] for start in (0, 6, 12, 18)]


@pytest.mark.parametrize(
    ("total", "held"), [(1, [0, 0]), (2, [1, 0]), (3, [1, 1]), (1000, [100, 100]), (50_000, [4096] * 2)]
)
def test_a_tenth_is_held_out_up_to_a_limit(total, held):
    counts = corpus_of(write("a.fa", fasta(bases(2 * total))), length=4).counts()
    assert list(counts.values()) == [total - sum(held), *held]


def test_held_out_blocks_are_stretches_from_all_over():
    genome = bases(100_000)
    corpus = corpus_of(write("a.fa", fasta(genome)), length=22)
    for part in (1, 2):
        places = np.array([genome.index(block) // 20 for block in DNA.decode(rows_of(corpus, part))])
        assert np.histogram(places, 10, (0, 5000))[0].min() > 0
        assert np.mean(np.diff(places) == 1) > 0.9


def test_given_splits_are_used_and_the_tokenizer_sees_only_training():
    one, two, held = (write(f"{seed}.fa", fasta(bases(size, seed))) for seed, size in enumerate([600, 400, 50]))
    corpus = corpus_of([one, two], valid=held)
    assert corpus.counts() == {"train": 100, "valid": 5, "test": 0}
    assert corpus.file_rows == [range(60), range(60, 100)]
    assert "".join(DNA.decode(rows_of(corpus, 1))) == bases(50, 2)
    assert list(corpus.source.training_texts()) == [bases(600), bases(400, 1)]
    assert 1000 <= corpus.source.letters < 1050
    assert corpus_of([one, two], test=held).counts() == {"train": 90, "valid": 10, "test": 5}


def test_a_column_names_the_split(small_pieces):
    names = ["train", "Dev", "train", "test"] * 5
    text = "".join(json.dumps({"seq": bases(10, row), "set": name}) + "\n" for row, name in enumerate(names))
    corpus = corpus_of(write("a.jsonl", text), split="column:set")
    assert DNA.decode(rows_of(corpus, 1)) == [bases(10, row) for row in range(1, 20, 4)]
    assert corpus.counts() == {"train": 10, "valid": 5, "test": 5}
    assert len(list(corpus.source.training_texts())) == 10


def test_each_round_keeps_a_block_of_its_file():
    names = [write(f"{seed}.fa", fasta(bases(10, seed))) for seed in range(5)]
    assert all(corpus_of(names, more={"training.rounds": 5}).file_rows)


@pytest.mark.parametrize(
    ("name", "text", "data", "message"),
    [
        ("a.fa", fasta(bases(99), bases(200) + "!"), {}, r"line 4, counting from letter 193: .* at position 9"),
        ("a.fa", "ACGT\n>a\nACGT", {}, "line 1: .* comes before any header"),
        ("a.jsonl", '{"text": "a few words"}\n' * 50 + "{oops\n", {}, "line 51: .* not valid JSON"),
        ("a.jsonl", '{"text": "a few words"}\n', {"inputs": "body"}, 'no column "body"'),
        ("a.txt", "\n \n", {}, "no text or sequence"),
        ("a.fa", fasta("N" * 50), {"alphabet": "dna"}, "no block is left"),
        ("a.fa", fasta("ACGT"), {"split": "similarity"}, "seqtune split"),
        ("a.fa", fasta("ACGT"), {"split": "column:set"}, "needs a table"),
        ("a.fa", fasta("ACGT"), {"length": 2}, "leaves no room"),
    ],
    ids=range(9),
)
def test_bad_input_is_named(small_pieces, cache, name, text, data, message):
    with pytest.raises(UserError, match=message):
        corpus_of(write(name, text), **data)
    assert not list(cache.glob("*.partial"))


def test_a_corpus_is_tokenized_once_for_all_seeds_lengths_and_processes():
    name, done = write("a.fa", fasta(bases(500))), []

    def run(seed):
        return build(survey(recipe(name, {"seed": seed}), {}), DNA, 12 + seed, done.append).tokens

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [500] * 3
    assert sum(done) == 500


@pytest.mark.parametrize("file", ["tokens-*/ids.bin", "blocks-*/starts.bin", "tokens-*/manifest.json"])
def test_a_damaged_cache_is_rebuilt(cache, file):
    name = write("a.fa", fasta(bases(500)))
    expected = rows_of(corpus_of(name))
    [path] = cache.glob(file)
    path.write_bytes(path.read_bytes()[::-1])
    again = corpus_of(name)
    assert (rows_of(again), codes(again)) == (expected, {"cache-rebuilt": 1})


def test_a_full_disk_is_a_clear_error_and_leaves_nothing(cache):
    def fill(letters):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(UserError, match=r"disk is full(.|\n)*SEQTUNE_CACHE"):
        build(survey(recipe(write("a.fa", fasta(bases(500)))), {}), DNA, 12, fill)
    assert not [path for path in cache.iterdir() if path.is_dir()]


def test_text_with_tabs_stays_text_under_its_saved_recipe():
    first = survey(recipe(write("a.txt", "\n".join(f"\t{line}\tend" for line in LINES))), {})
    assert next(survey(first.recipe, {}).training_texts()) == f"\t{LINES[0]}\tend"
