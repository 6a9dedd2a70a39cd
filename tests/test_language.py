"""Language models and seq2seq: their targets, their losses, and whole runs."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import codes, events, gc_table, job_of, sentences, sequences, weights_of
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import seqtune
from seqtune import seeds
from seqtune.data.plan import Plan
from seqtune.tasks.seq2seq import corrupt_spans
from seqtune.training.loop import accumulate_gradients

CPU = torch.device("cpu")
TINY_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_decoder_layers": 1, "num_heads": 2}
TINY_GPT2 = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64}
TINY_ELECTRA = {"embedding_size": 16, "hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 32}


def corpus(count=60, name="corpus.txt"):
    Path(name).write_text("\n".join(sentences(count)))
    return name


def reversals(count, seed=0):
    words = [word.lower() for word in sequences(count, "BOJUZAE", 2, 5, seed)]
    return {"in": words, "out": [" ".join(word.upper()[::-1]) for word in words]}


def train(data, **flags):
    return seqtune.train(data, **{"quiet": True, "model": "scratch:tiny"} | flags)


def padded(batch, values=None, filler=0):
    rows = (batch.tokens if values is None else values).split(batch.lengths.tolist())
    return pad_sequence(rows, batch_first=True, padding_value=filler)


def inputs_of(batch):
    return {"input_ids": padded(batch), "attention_mask": padded(batch, torch.ones_like(batch.tokens))}


def spread(batch, places, targets):
    return padded(batch, torch.full_like(batch.tokens, -100).index_put((places,), targets), -100)


def loss_and_batch(job, rows=8):
    rows = np.arange(rows)
    return accumulate_gradients(job, 3, rows).item(), job.task.batch(job.examples, rows, 3, CPU)


def test_masking_has_berts_shares_and_spares_special_tokens(models):
    job = job_of(corpus(3000), task="mlm", model=models["bert"], max_length=32)
    rows = np.arange(len(job.examples.encoded.rows(0)))
    batch, pack = job.task.batch(job.examples, rows, 1, CPU), job.examples.encoded.pack(rows)
    chosen, shown = batch.inputs[1].numpy(), batch.inputs[0].tokens.numpy()
    assert not pack.special[chosen].any()
    assert (np.delete(shown, chosen) == np.delete(pack.tokens, chosen)).all()
    assert len(chosen) / (~pack.special).sum() == pytest.approx(0.15, abs=0.01)
    assert (shown[chosen] == 4).mean() == pytest.approx(0.8, abs=0.025)
    assert (shown[chosen] == pack.tokens[chosen]).mean() == pytest.approx(0.1 + 0.1 / 17, abs=0.02)
    assert not np.array_equal(job.task.batch(job.examples, rows, 2, CPU).inputs[1], chosen)


def test_the_masked_loss_is_that_of_transformers(models):
    job = job_of(
        corpus(), {"runtime.micro_batch_tokens": 50}, task="mlm", model=models["bert"], max_length=24, dropout=0
    )
    loss, batch = loss_and_batch(job)
    reference = transformers.AutoModelForMaskedLM.from_pretrained(models["bert"]).eval()
    expected = reference(**inputs_of(batch.inputs[0]), labels=spread(*batch.inputs, batch.targets)).loss
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    expected.backward()
    torch.testing.assert_close(job.network.backbone.words.weight.grad, reference.get_input_embeddings().weight.grad)


def test_the_causal_loss_and_greedy_text_are_those_of_transformers():
    sets = {"model.overrides": TINY_GPT2, "generation.max_tokens": 6}
    run = train(corpus(), task="clm", model="scratch:gpt2", max_length=24, steps=20, lr=1e-2, set=sets)
    job = job_of(
        corpus(), {"runtime.micro_batch_tokens": 50}, task="clm", model=str(run.path), max_length=24, dropout=0
    )
    loss, batch = loss_and_batch(job)
    reference = transformers.AutoModelForCausalLM.from_pretrained(run.path / "model").eval()
    expected = reference(**inputs_of(batch.inputs[0]), labels=padded(batch.inputs[0], filler=-100)).loss
    assert loss == pytest.approx(expected.item(), rel=1e-5)

    tokenizer, prompts = (
        transformers.AutoTokenizer.from_pretrained(run.path / "model"),
        ["the cat", "a good dog ran on"],
    )
    for prompt, text in zip(prompts, run.load().predict(prompts), strict=True):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        written = reference.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, do_sample=False)
        assert text.strip() == tokenizer.decode(written[0, ids.shape[1] :], skip_special_tokens=True).strip()


@pytest.mark.parametrize("pretraining", [False, True])
def test_the_seq2seq_loss_is_that_of_transformers(pretraining):
    data, flags = (corpus(), {"task": "seq2seq", "max_length": 24}) if pretraining else (reversals(40), {})
    run = train(data, model="scratch:t5", steps=3, set={"model.overrides": TINY_T5}, baselines=False, **flags)
    job = job_of(data, {"runtime.micro_batch_tokens": 50}, model=str(run.path), dropout=0, **flags)
    loss, batch = loss_and_batch(job)
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(run.path / "model").eval()
    expected = reference(**inputs_of(batch.inputs[0]), labels=padded(batch.inputs[1], batch.targets, -100)).loss
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_electras_loss_is_the_generators_plus_fifty_times_the_discriminators():
    sets = {"model.overrides": TINY_ELECTRA}
    run = train(corpus(), task="electra", model="scratch:electra", max_length=24, steps=3, set=sets)
    job = job_of(corpus(), task="electra", model=str(run.path), max_length=24, dropout=0)
    loss, batch = loss_and_batch(job)
    masked, chosen, originals, draws = batch.inputs
    assert (masked.tokens[chosen] == job.task.tokenizer.special_ids["mask"]).all()

    generator = transformers.AutoModelForMaskedLM.from_pretrained(run.path / "model" / "generator").eval()
    labels, inputs = spread(masked, chosen, originals), inputs_of(masked)
    generated = generator(**inputs, labels=labels)
    samples = (generated.logits[labels >= 0].softmax(-1).cumsum(-1) < draws[:, None]).sum(-1)
    filled = inputs["input_ids"].masked_scatter(labels >= 0, samples)
    discriminator = transformers.AutoModel.from_pretrained(run.path / "model").eval()
    states = discriminator(filled, inputs["attention_mask"]).last_hidden_state
    head, real = job.network.head, inputs["attention_mask"] == 1
    logits = head.out(functional.gelu(head.dense(states)))[..., 0]
    judged = functional.binary_cross_entropy_with_logits(
        logits[real], ((labels >= 0) & (filled != labels))[real].float()
    )
    assert loss == pytest.approx((generated.loss + 50 * judged).item(), rel=1e-5)
    assert job.network.generator.words.weight is job.network.backbone.words.weight


@pytest.mark.parametrize("task", ["mlm", "clm", "electra", "seq2seq"])
def test_loss_and_gradient_do_not_depend_on_the_micro_batches(task):
    def step(budget):
        sets = {"runtime.micro_batch_tokens": budget, "data.blocks": "lines"}
        job = job_of(corpus(), sets, task=task, dropout=0)
        return loss_and_batch(job, 12)[0], {name: each.grad for name, each in job.network.named_parameters()}

    torch.testing.assert_close(step(1), step(10_000), atol=2e-5, rtol=1e-4)


@given(st.integers(1, 300), st.floats(0.01, 1), st.floats(1, 10))
def test_corrupted_spans_can_be_put_back(length, rate, span_length):
    tokens, sentinels = np.arange(length), list(range(1000, 1020))
    source, target = corrupt_spans(tokens, rate, span_length, sentinels, np.random.default_rng(length))
    spans = {int(span[0]): span[1:] for span in np.split(target, np.flatnonzero(target >= 1000))[1:]}
    assert [each for token in source for each in spans.get(token, [token])] == tokens.tolist()
    assert abs((target < 1000).sum() - length * rate) <= 1
    assert all(len(span) for span in spans.values())


@pytest.mark.parametrize("task", ["mlm", "clm", "electra"])
def test_a_pretrained_run_learns_and_can_be_fine_tuned(task):
    Path("genome.fa").write_text(">repeat\n" + "ACGGTCAT" * 1500)
    run = train("genome.fa", task=task, max_length=32, steps=120, lr=3e-3)
    assert run.metrics["test"]["perplexity"] < 1.5
    assert seqtune.evaluate(run, "genome.fa", quiet=True)["metrics"]["perplexity"] < 1.5
    if task != "electra":
        low, high = run.result["intervals"]["test"]["loss"]
        assert low <= math.log(run.metrics["test"]["perplexity"]) <= high
    tuned = train(gc_table(40, longest=28), target="y", model=run.path, steps=2, baselines=False)
    assert tuned.load().predict(["ACGT"]).shape == (1,)


def test_longer_blocks_grow_the_position_table(models):
    run = train(corpus(300), task="mlm", model=models["bert"], max_length=150, steps=2)
    assert codes(run.warnings)["positions-grown"] == 150 - 64
    grown = transformers.AutoModelForMaskedLM.from_pretrained(run.path / "model")
    assert grown(torch.full((1, 150), 7)).logits.isfinite().all()


def test_a_model_of_the_wrong_kind_is_refused(models):
    with pytest.raises(seqtune.UserError, match="clm needs a causal model"):
        train(corpus(), task="clm", model=models["bert"])


def test_seq2seq_learns_to_reverse_and_scores_its_text():
    run = train(reversals(1500), steps=250, batch_size=32, lr=2e-3, dropout=0, baselines=False)
    assert run.result["task"] == "seq2seq"
    assert run.metrics["test"]["exact_match"] > 0.8
    assert {"token_error_rate", "bleu", "chrf"} < run.metrics["test"].keys()
    new = reversals(30, seed=5)
    for beams in (1, 3):
        assert (run.load(beams=beams).predict(new["in"]) == new["out"]).mean() > 0.8
    share = (run.load().predict(new["in"]) == new["out"]).mean()
    assert seqtune.evaluate(run, new, quiet=True)["metrics"]["exact_match"] == pytest.approx(share)


def write_rounds(count, rows=16):
    for number in range(count):
        pairs = reversals(rows, number)
        lines = (json.dumps({"in": one, "out": other}) for one, other in zip(*pairs.values(), strict=True))
        Path(f"{number}.jsonl").write_text("\n".join(lines))
    return [f"{number}.jsonl" for number in range(count)]


def test_rounds_that_reset_equal_separate_runs_chained_by_hand():
    files, usual = write_rounds(2), {"split": "none", "batch_size": 16, "dropout": 0, "lr": 1e-3, "log_every": 1}
    start = train(files, steps=0, out="start", **usual)
    sets = {"training.reset_each_round": True, "schedule.warmup_steps": 1, "optimizer.eps": 1e-5}
    chained = train(files, model=start.path, rounds=3, epochs=4, out="chained", set=sets, **usual)
    losses, model = [], start.path
    for number, file in enumerate([*files, files[0]]):
        model = train(file, model=model, epochs=4, out=f"by-hand-{number}", set=sets, **usual).path
        losses += [event["loss"] for event in events(model, "train")]
    assert [event["loss"] for event in events(chained, "train")] == pytest.approx(losses, rel=1e-4)
    assert [event["round"] for event in events(chained, "train")] == [1] * 4 + [2] * 4 + [3] * 4
    assert (chained.result["steps"], chained.result["rounds"]) == (12, 3)


def test_rounds_that_keep_the_optimizer_on_one_file_are_one_run():
    usual = {"split": "none", "steps": 10, "batch_size": 4}
    assert weights_of(train(write_rounds(1), rounds=4, **usual)) == weights_of(train(write_rounds(1), **usual))


@pytest.mark.parametrize("count", [1, 2, 1000, 4096, 5000])
def test_the_computed_shuffle_is_a_shuffle(count):
    order = seeds.shuffled(np.arange(count), count, 0, "order")
    assert sorted(order) == list(range(count))
    assert count < 1000 or abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.1


def test_a_huge_corpus_is_shuffled_without_listing_its_rows():
    plan = Plan([range(10**12)], [10**9], 32, False, 0)
    assert len({*plan.rows_at(1), *plan.rows_at(10**9)}) == 64
