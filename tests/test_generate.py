"""Decoding against Transformers, and against running the whole model again for each token."""

import pytest
import torch
import transformers
from tiny_models import CAUSAL, SEQ2SEQ, both_models, loaded, new_model, our_logits, pack, padded, random_pack, shaken
from tiny_models import their_logits as reference_logits

from seqtune.model.generate import generate

PROMPTS = random_pack([30, 1, 17, 16, 5, 2, 9, 9])


def their_tokens(model, batch, max_tokens, beams=1, length_penalty=1.0):
    seq2seq, end = getattr(model.config, "is_encoder_decoder", False), model.config.eos_token_id
    tokens, mask = padded(batch, "right" if seq2seq else "left")
    search = {"num_beams": beams, "length_penalty": length_penalty} if beams > 1 else {}
    rows = model.generate(tokens, attention_mask=mask, max_new_tokens=max_tokens, pad_token_id=end, **search)
    rows = rows[:, 1 if seq2seq else tokens.shape[1] :].tolist()
    return [row[: row.index(end)] if end in row else row for row in rows]


@pytest.mark.parametrize("family", [*CAUSAL, *SEQ2SEQ])
def test_greedy_and_beam_search_choose_what_transformers_chooses(family, tmp_path):
    ours, theirs = both_models(family, tmp_path, scale=0.3)
    outputs = [token for row in generate(ours, PROMPTS, max_tokens=12) for token in set(row)]
    # A token that only some rows reach ends them at different times.
    ours.end_id = min(set(outputs), key=lambda token: abs(outputs.count(token) - 4))
    theirs.config.eos_token_id = theirs.generation_config.eos_token_id = ours.end_id
    for beams, length_penalty in ((1, 1.0), (3, 1.0), (4, 0.0), (2, 2.0)):
        found = generate(ours, PROMPTS, max_tokens=12, beams=beams, length_penalty=length_penalty)
        assert found == their_tokens(theirs, PROMPTS, 12, beams, length_penalty)
        assert beams > 1 or len(set(map(len, found))) > 1


@pytest.mark.parametrize(("kind", "letters"), [("causal", True), ("causal", False), ("seq2seq", True)])
def test_the_cache_gives_a_scratch_model_what_a_whole_pass_gives(kind, letters):
    model = shaken(new_model(kind=kind, letters=letters))
    model.end_id = None
    prompts = random_pack([30, 1, 17, 5, 2] * 21)  # enough rows to need filler
    outputs = generate(model.train(), prompts, max_tokens=16)
    assert model.training
    starts = [[model.start_id]] * 105 if kind == "seq2seq" else [row[row > 0].tolist() for row in padded(prompts)[0]]
    whole = pack([start + output[:-1] for start, output in zip(starts, outputs, strict=True)])
    chosen = our_logits(model.eval(), prompts if kind == "seq2seq" else whole, whole).argmax(-1)
    assert [row[-16:].tolist() for row in chosen.split(whole.lengths.tolist())] == outputs


@pytest.mark.parametrize("beams", [1, 3, 30])
@pytest.mark.parametrize("family", CAUSAL)
def test_no_row_passes_the_position_limit(family, beams, tmp_path):
    model = both_models(family, tmp_path)[0]
    model.end_id = None
    outputs = generate(model, random_pack([61, 64, 3, 63]), max_tokens=5, beams=beams)
    assert [len(output) for output in outputs] == [3, 0, 5, 1]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "distilbert/distilgpt2"])
def test_published_weights_give_transformers_logits_and_text(published, name):
    files = published(name)
    auto = transformers.AutoModelForSeq2SeqLM if files.kind == "seq2seq" else transformers.AutoModelForCausalLM
    ours, theirs = loaded(files.folder), auto.from_pretrained(files.folder).eval()
    texts = ["translate English to German: The house is small.", "The genome of"]
    batch = pack(transformers.AutoTokenizer.from_pretrained(files.folder)(texts)["input_ids"])
    with torch.no_grad():
        logits = our_logits(ours, batch, batch), reference_logits(theirs, batch, batch)
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-5)
    assert generate(ours, batch, max_tokens=7) == their_tokens(theirs, batch, 7)
