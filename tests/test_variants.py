"""`variants` against Transformers' log probabilities, and against `predict` on mutants written out by hand."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from helpers import RESIDUES, codes, gc_table, read_csv, sequences, write_csv
from tiny_models import SHAPE, shaken

import seqtune
from seqtune.data.alphabets import reverse_complement
from seqtune.data.mutations import Reference, Variant, aligned_differences, differences
from seqtune.model.backbones.esm import Esm

pytestmark = pytest.mark.filterwarnings("ignore::seqtune.DataWarning")
PROTEIN = "MKTAYIAKQRQISFVKSHFSRQ"
[GENOME] = sequences(1, shortest=300, longest=300, seed=4)


def fasta(sequence, name="ref"):
    Path("ref.fa").write_text(f">{name}\n{sequence}\n")
    return "ref.fa"


def scores(model, data, reference, **options):
    result = seqtune.variants(model, data, reference=fasta(reference), quiet=True, **options)
    return [row["score"] for row in result["variants"]]


def language_model(folder, auto=transformers.AutoModelForMaskedLM):
    """A function from a sequence and the token to hide to each token's log probabilities, and the tokenizer."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(folder), auto.from_pretrained(folder)

    def logs(sequence, hidden=None):
        ids = tokenizer(sequence, return_tensors="pt").input_ids
        shown = ids.clone()
        if hidden is not None:
            shown[0, hidden] = tokenizer.mask_token_id
        with torch.no_grad():
            return ids[0], model(shown).logits[0].log_softmax(1).numpy()

    return logs, tokenizer


def pseudo_likelihood(logs, sequence, places):
    return sum(found[place, ids[place]] for place in places for ids, found in [logs(sequence, place)])


@pytest.fixture(scope="module")
def esm(models):
    return language_model(models["esm"])


def marginal(esm, sequence, position, new, hide=True):
    logs, tokenizer = esm
    ids, found = logs(sequence, position if hide else None)
    return found[position, tokenizer.convert_tokens_to_ids(new)] - found[position, ids[position]]


def dna_model(folder, pieces, causal=False):
    torch.manual_seed(0)
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="[UNK]"))
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    backend.train_from_iterator([GENOME], tokenizers.trainers.BpeTrainer(vocab_size=pieces, special_tokens=specials))
    template = "[CLS] $A" if causal else "[CLS] $A [SEP]"
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    names = {"unk_token": "[UNK]", "mask_token": "[MASK]", "pad_token": "[PAD]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names).save_pretrained(folder)
    if causal:
        shape = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 41, "bos_token_id": 2, "eos_token_id": 3}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=pieces, **shape))
    else:
        model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=pieces, **SHAPE))
    shaken(model, 0.3).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("written", "mutant"),
    [
        ("A4G", "MKTGY"),
        ("y5w:m1a", "AKTAW"),
        ("M1A, K2R", "ARTAY"),
        ("p.Ala4Gly", "MKTGY"),
        ("p.[Met1Ala;Tyr5Ter]", "AKTA*"),
        ("K2=", "MKTAY"),
        ("WT", "MKTAY"),
        ("K2del", "MTAY"),
        ("K2-", "MTAY"),
        ("K2_A4del", "MY"),
        ("K2_T3insGG", "MKGGTAY"),
        ("K2_T3delinsW", "MWAY"),
        ("K2_T3dup", "MKTKTAY"),
        ("*6Q", "MKTAYQ"),
    ],
)
def test_ways_to_write_a_mutation(written, mutant):
    [variant] = Reference("MKTAY", "protein", lost_stop=True).read([written], str)
    assert variant.mutant() == mutant


def test_differences_rebuild_the_mutant_on_either_strand():
    for old, new in zip(sequences(200, "AC", 1, 6), sequences(200, "AC", 1, 6, seed=1), strict=True):
        variant = Variant(old, differences(old, new))
        assert variant.mutant() == new and variant.on_other_strand({}).mutant() == reverse_complement(new)
    assert [v.mutant() for v in Reference("ACGT", "dna").read(["c.4U>C", "G3U", "2dup"], str)] == [
        "ACGC",
        "ACTT",
        "ACCGT",
    ]


def test_masked_marginals_take_one_pass_a_position_and_sum(cli, models, esm, monkeypatch):
    passes, forward = [], Esm.forward
    monkeypatch.setattr(
        Esm, "forward", lambda self, batch, *rest: passes.extend(batch.lengths) or forward(self, batch, *rest)
    )
    table = write_csv("a.csv", {"score": "abcdef", "mutant": ["A4G", "K2W:A4G", "", "A4C", "WT", "K2*"]})
    outcome = cli("variants", models["esm"], table, "--reference", fasta(PROTEIN), "--out", "b.csv", "--json")
    assert codes(outcome.json["warnings"]) == {
        "input-guessed": 1,
        "empty-input": 1,
        "not-scored": 1,
        "column-renamed": 1,
    }
    assert len(passes) == 2
    a4g, k2w, a4c = (marginal(esm, PROTEIN, *each) for each in ((4, "G"), (2, "W"), (4, "C")))
    rows = read_csv("b.csv")
    assert list(rows[0]) == ["input_score", "mutant", "score"]
    found = [float(row["score"] or "nan") for row in rows]
    np.testing.assert_allclose(found, [a4g, a4g + k2w, np.nan, a4c, 0, np.nan], atol=1e-5)


def test_whole_sequences_offsets_and_untidy_references_give_the_same_scores(models):
    expected = pytest.approx(scores(models["esm"], ["A4G", "K2W:A4G", "T3del"], PROTEIN), abs=1e-5)
    assert scores(models["esm"], [start + PROTEIN[4:] for start in ("MKTG", "mwtg", "MKA")], PROTEIN) == expected
    assert scores(models["esm"], ["A14G", "K12W:A14G", "T13del"], PROTEIN, offset=10) == expected
    assert scores(models["esm"], ["A4G", "K2W:A4G", "T3del"], " ".join(PROTEIN.lower()) + "*") == expected


def test_other_methods_and_a_deletion(models, esm):
    found = scores(models["esm"], ["A4G"], PROTEIN, method="wild-type-marginals")
    assert found == pytest.approx([marginal(esm, PROTEIN, 4, "G", hide=False)], abs=1e-5)
    before, after = (pseudo_likelihood(esm[0], each, range(1, 9)) for each in ("MKTAYIAK", "MWTGYIAK"))
    assert scores(models["esm"], ["K2W:A4G"], "MKTAYIAK", method="pseudo-likelihood") == pytest.approx(
        [after - before], abs=1e-4
    )
    before = pseudo_likelihood(esm[0], PROTEIN, range(5, 16))
    after = pseudo_likelihood(esm[0], PROTEIN[:9] + PROTEIN[10:], range(5, 15))
    assert scores(models["esm"], ["R10del"], PROTEIN) == pytest.approx([after * 11 / 10 - before], abs=1e-4)


def test_a_long_protein_is_scored_in_windows_centred_on_each_position(models, esm):
    [protein] = sequences(1, RESIDUES.replace("W", ""), 7592, 7592)
    found = scores(models["esm"], [f"{protein[at - 1]}{at}W" for at in (1, 4000, 7592)], protein)
    windows = [(protein[:126], 1), (protein[3936:4062], 64), (protein[-126:], 126)]
    assert found == pytest.approx([marginal(esm, *window, "W") for window in windows], abs=1e-5)


def test_a_scan_has_every_substitution_and_a_heat_map(cli, models, esm):
    outcome = cli("variants", models["esm"], "--reference", "MKTAY")
    Path("scan.csv").write_text(outcome.out)
    rows = {row["mutation"]: float(row["score"]) for row in read_csv("scan.csv")}
    assert list(rows) == [f"{old}{at}{new}" for at, old in enumerate("MKTAY", 1) for new in RESIDUES if new != old]
    assert rows["T3P"] == pytest.approx(marginal(esm, "MKTAY", 3, "P"), abs=1e-5)
    assert Path("variants.png").read_bytes().startswith(b"\x89PNG")


def test_a_bpe_model_compares_the_tokens_that_differ():
    logs, _ = language_model(dna_model("bpe", 40))
    old = GENOME[:60]
    mutants = [old[:at] + reverse_complement(old[at]) + old[at + 1 :] for at in range(20, 26)]
    expected = []
    for new in mutants:
        a, b = logs(old)[0].tolist(), logs(new)[0].tolist()
        start = next(place for place in range(len(a)) if a[place] != b[place])
        end = next(place for place in range(len(a)) if a[-1 - place] != b[-1 - place])
        after, before = (pseudo_likelihood(logs, s, range(start, len(ids) - end)) for s, ids in ((new, b), (old, a)))
        expected.append(after - before)
    assert scores("bpe", mutants, old) == pytest.approx(expected, abs=1e-4)


def test_a_causal_model_scores_by_likelihood():
    logs, _ = language_model(dna_model("gpt", 9, causal=True), transformers.AutoModelForCausalLM)

    def likelihood(sequence):
        ids, found = logs(sequence)
        return found[np.arange(len(sequence)), ids[1:]].sum()

    old, mutants = "ACGTTGCAAC", ["CCGTTGCAAC", "ACGATGCAAT", "ACGCAAC", "ACGTTGCAACGG"]
    assert scores("gpt", mutants, old) == pytest.approx([likelihood(m) - likelihood(old) for m in mutants], abs=1e-4)
    turned = reverse_complement
    far = [GENOME[:at] + turned(GENOME[at]) + GENOME[at + 1 :] for at in (100, 200)]
    first, second, both = scores("gpt", [*far, far[0][:150] + far[1][150:]], GENOME)
    assert first == pytest.approx(likelihood(far[0][80:120]) - likelihood(GENOME[80:120]), abs=1e-4)
    assert both == pytest.approx(first + second, abs=1e-4)


@pytest.mark.parametrize("length", [30, 3000])
def test_a_run_scores_the_change_in_its_prediction(gc_run, length):
    [old] = sequences(1, shortest=length, longest=length)
    mutants = [old[:at] + new + old[at + 1 :] for at in (0, 17, length - 1) for new in ("A", "G", "", "GGC")]
    before, *after = seqtune.load(gc_run.path).predict([old, *mutants])
    assert scores(gc_run.path, mutants, old) == pytest.approx(np.array(after) - before, abs=1e-6)


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_classifier_follows_the_second_class_or_the_predicted_one_or_the_one_asked_for(names):
    data = {"sequence": sequences(60), "y": list(names * 60)[:60]}
    run = seqtune.train(data, target="y", steps=3, baselines=False, out="run", quiet=True)
    model, pair = seqtune.load(run.path), ["ACGTACGTAC", "ACGTTCGTAC"]
    [change], usual = np.diff(model.predict_proba(pair), axis=0), names.index(model.predict(pair)[0])
    assert scores("run", ["A5T"], pair[0]) == pytest.approx([change[1 if names == "ab" else usual]], abs=1e-6)
    assert scores("run", ["A5T"], pair[0], target="a") == pytest.approx([change[0]], abs=1e-6)
    with pytest.raises(seqtune.UserError, match='Name one of "a", "b"'):
        scores("run", ["A5T"], pair[0], target="z")


def test_an_ensemble_of_both_strands_scores_as_it_predicts_in_the_length_it_knows():
    data = gc_table(60, shortest=21, longest=21)
    seqtune.train(
        data, target="y", steps=3, seeds=2, set={"data.strands": "both"}, baselines=False, out="run", quiet=True
    )
    new = reverse_complement(GENOME[99])
    [change] = np.diff(seqtune.load("run").predict([GENOME[89:110], GENOME[89:99] + new + GENOME[100:110]]))
    assert scores("run", write_vcf(("ref", 100, GENOME[99], new, ".")), GENOME) == pytest.approx([change], abs=1e-6)


def write_vcf(*records):
    lines = ["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"]
    lines += [f"{chrom}\t{at}\t.\t{old}\t{new}\t.\tPASS\t{info}" for chrom, at, old, new, info in records]
    Path("a.vcf.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    return "a.vcf.gz"


def test_a_vcf_has_insertions_deletions_several_alleles_and_either_strand(gc_run):
    genome = GENOME[:99] + "ACGT" + GENOME[103:]
    records = [
        (100, "A", "C,AGG,<DEL>", "."),
        (100, "ACG", "A", "."),
        (100, "a", "g", "DP=3;STRAND=-1"),
        (1, genome[0], "N", "."),
    ]
    path = write_vcf(*[("ref", *record) for record in records])
    result = seqtune.variants(gc_run.path, path, reference=fasta(genome.lower()), window=21, quiet=True)
    assert [row["ALT"] for row in result["variants"]] == ["C", "AGG", "<DEL>", "A", "g", "N"]
    assert codes(result["warnings"])["symbolic-allele"] == 1
    pairs = [
        (genome[89:110], genome[89:99] + "C" + genome[100:110]),
        (genome[90:111], genome[90:100] + "GG" + genome[100:111]),
        (genome[91:112], genome[91:100] + genome[102:112]),
        (genome[89:110], genome[89:99] + "G" + genome[100:110]),
        (genome[:21], "N" + genome[1:21]),
    ]
    model = seqtune.load(gc_run.path)
    plus, minus = (
        np.array([np.diff(model.predict([*map(turn, pair)]))[0] for pair in pairs])
        for turn in (str, reverse_complement)
    )
    for strand, expected in {None: [*plus[:3], minus[3], plus[4]], "-": minus, "both": (plus + minus) / 2}.items():
        found = scores(gc_run.path, path, genome, window=21, strand=strand)
        assert found.pop(2) is None and found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (("ref", 2, "G", "A"), r'line 3: REF is "G", but the reference has "C" at ref:2.\n.* at 3, an offset of \+1'),
        (("chrref", 1, "A", "C"), 'It has "ref"'),
        (("ref", 9, "A", "C"), "runs from 1 to 8"),
        (("ref", 1, "-", "C"), "the base before"),
    ],
)
def test_a_vcf_that_does_not_fit_the_genome_is_refused(gc_run, record, message):
    with pytest.raises(seqtune.UserError, match=message):
        scores(gc_run.path, write_vcf((*record, ".")), "ACGTACGT")


@pytest.mark.parametrize(
    ("cells", "flags", "messages"),
    [
        (["A5G", "K3R", "Y6F"], [], ["line 2", "expects A at position 5", "has Y", "3 such rows", "--offset 1"]),
        (["M0A", "T2G"], [], ["runs from 1 to 22", "--offset -1"]),
        (["W4G"], [], ["has A", "No offset fits"]),
        (["A4G:A4C"], [], ["twice"]),
        (["A4G", "K2R", "NA"], [], ["line 4", "not a mutation"]),
        (["A4G"], ["--method", "likelihood"], ["masked-marginals"]),
        (["A4G"], ["--strand", "-"], ["reads protein"]),
        (["A4G"], ["--window", "9"], ["VCF"]),
        (["A4G"], ["--record", "other"], ['no record "other"']),
        (["A4G"], ["--out", "a.csv"], ["never overwritten"]),
    ],
)
def test_refusals(cli, models, cells, flags, messages):
    table = write_csv("a.csv", {"mutant": cells})
    outcome = cli("variants", models["esm"], table, "--reference", fasta(PROTEIN), "--mutation", "mutant", *flags)
    assert outcome.status == 2 and not outcome.out
    assert all(message in outcome.err for message in messages), outcome.err


def test_a_model_with_no_language_head_is_refused(models):
    transformers.AutoModel.from_pretrained(models["esm"]).save_pretrained("bare")
    with pytest.raises(seqtune.UserError, match="no language-model head"):
        scores("bare", ["A4G"], PROTEIN, tokenizer=models["esm"])


@pytest.mark.parametrize(
    ("mutant", "edits"),
    [
        ("MKTAYIKQRQISFVWSHF", [(6, 7, ""), (15, 16, "W")]),
        ("MKTAYIKQRQISFVKWSHF", [(6, 7, ""), (16, 16, "W")]),
        ("MKTYIAWKQRQISFVKSHF", [(3, 4, "Y"), (4, 5, "I"), (5, 6, "A"), (6, 7, "W")]),
    ],
)
def test_a_whole_mutant_is_read_as_its_separate_changes(mutant, edits):
    found = aligned_differences("MKTAYIAKQRQISFVKSHF", mutant)
    assert [(edit.start, edit.end, edit.letters) for edit in found] == edits


def test_a_file_of_mutations_with_no_header_loses_none(models):
    Path("bare.csv").write_text("K2A\nT3G\n")
    result = seqtune.variants(models["esm"], "bare.csv", reference="MKTAYIAKQR", quiet=True)
    assert result["rows"] == 2
