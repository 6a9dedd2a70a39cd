"""Masked, causal and seq2seq models with their heads, against Transformers."""

import json
import math

import numpy as np
import pytest
import torch
import transformers
from tiny_models import (
    CAUSAL,
    FAMILIES,
    MASKED,
    SHAPE,
    VOCABULARY,
    auto_class,
    both_models,
    loaded,
    new_files,
    new_model,
    our_logits,
    padded,
    random_pack,
    shaken,
    their_logits,
)

from seqtune import UserError
from seqtune.hub import ModelFiles, find_model
from seqtune.hub.architectures import generator_config
from seqtune.model.backbones import load_backbone, native_class
from seqtune.model.batch import PackedBatch
from seqtune.model.linear import fixed_weights

SOURCE, TARGET = random_pack([60, 1, 17, 16, 5, 41]), random_pack([3, 9, 45, 1, 44, 7], seed=1)
SCRATCH = {
    "letters": {},
    "blocks": {"stride": 4},
    "words": {"letters": False},
    "causal letters": {"kind": "causal", "stride": 4},
    "causal words": {"kind": "causal", "letters": False},
    "seq2seq": {"kind": "seq2seq"},
}


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_gradients_match_transformers(family, tmp_path):
    ours, theirs = both_models(family, tmp_path)
    assert (native_class(find_model(str(tmp_path))) is None) == (family in ("distilbert", "llama"))
    assert not ours.notices
    logits = our_logits(ours, SOURCE, TARGET), their_logits(theirs, SOURCE, TARGET)
    close(*logits)
    for each in logits:
        torch.nn.functional.cross_entropy(each, torch.arange(len(each)) % VOCABULARY).backward()
    found, expected = ours.to_published(gradients(ours)), gradients(theirs)
    close({name: found[name] for name in expected}, expected)
    assert {ours.published_name(name) for name, _ in ours.named_parameters()} <= theirs.state_dict().keys()
    close(ours.from_published(expected), gradients(ours))


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_opens_a_saved_head_and_we_read_it_back_exactly(family, tmp_path):
    both_models(family, tmp_path / "first")
    ours = shaken(load_backbone(find_model(str(tmp_path / "first")), 0.25, False, language_head=True))
    ours.save(tmp_path)
    theirs, report = auto_class(family).from_pretrained(tmp_path, output_loading_info=True)
    assert not [name for name in report["missing_keys"] if "contact_head" not in name]
    close(our_logits(ours, SOURCE, TARGET), their_logits(theirs.eval(), SOURCE, TARGET))
    again = loaded(tmp_path)
    assert again.dropout == 0.25
    assert torch.equal(our_logits(again, SOURCE, TARGET), our_logits(ours, SOURCE, TARGET))


@pytest.mark.parametrize("family", ["bert", "esm", "modernbert", "gpt2", "t5", "distilbert"])
def test_states_of_every_layer_match_transformers_without_the_head(family, tmp_path):
    _, theirs = both_models(family, tmp_path / "first")
    loaded(tmp_path / "first", language_head=False).save(tmp_path)
    ours, (tokens, mask) = loaded(tmp_path, language_head=False), padded(SOURCE)
    body = theirs.encoder if family == "t5" else theirs.base_model
    outputs = body(input_ids=tokens, attention_mask=mask, output_hidden_states=True)
    for layer, states in enumerate([*outputs.hidden_states[:2], outputs.last_hidden_state]):
        close(ours(SOURCE, None, layer), states[mask.bool()])
    assert len(ours.blocks()) == 2
    with pytest.raises(UserError, match="no layer 3"):
        ours(SOURCE, None, 3)


@pytest.mark.parametrize("family", ["bert", "esm", *CAUSAL, "distilbert", "blocks", "causal letters"])
def test_the_head_runs_on_the_wanted_tokens_even_if_there_are_none(family, tmp_path):
    model = new_model(**SCRATCH[family]) if family in SCRATCH else both_models(family, tmp_path)[0]
    for wanted in (torch.tensor([70, 0, 3]), torch.arange(20, 130)):
        close(model.token_logits(SOURCE, wanted), model.token_logits(SOURCE, None)[wanted], 1e-5)
    none = model.train().token_logits(SOURCE, torch.zeros(0, dtype=torch.int64))
    assert none.shape == (0, VOCABULARY)
    none.sum().backward()
    assert not model.words.weight.grad.any()


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_checkpoint_without_a_head_gets_a_new_one_and_says_so(family, tmp_path):
    both_models(family, tmp_path / "first")[1].base_model.save_pretrained(tmp_path)
    model = loaded(tmp_path)
    assert [notice.code for notice in model.notices] == ["new-language-head"]
    assert torch.equal(model(SOURCE), loaded(tmp_path / "first")(SOURCE))
    assert 0 < model.token_logits(SOURCE, None).std() < 2


def test_an_encoder_saved_alone_cannot_decode(tmp_path):
    both_models("t5", tmp_path / "first")
    loaded(tmp_path / "first", language_head=False).save(tmp_path)
    with pytest.raises(UserError, match="no decoder"):
        loaded(tmp_path)


@pytest.mark.parametrize("family", ["bert", "roberta", "electra", "gpt2", "t5"])
def test_a_new_model_has_transformers_defaults_and_scales(family, tmp_path):
    usual, config = transformers.AutoConfig.for_model(family).to_dict(), new_files(family).config
    shared = {key for key in config.keys() & usual.keys() if not key.endswith(("_id", "vocab_size", "decoder_layers"))}
    assert {key for key in shared if config[key] != usual[key]} <= {"max_position_embeddings"}
    assert new_files(family, max_length=2000).length_limit == 2000

    ours = new_model(family, **SHAPE)
    ours.save(tmp_path)
    fresh = auto_class(family).from_config(transformers.AutoConfig.from_pretrained(tmp_path)).state_dict()
    for name, weight in ours.to_published(ours.state_dict()).items():
        assert weight.norm().item() == pytest.approx(fresh[name].norm().item(), rel=0.3), name
    theirs = auto_class(family).from_pretrained(tmp_path).eval()
    close(our_logits(ours, SOURCE, TARGET), their_logits(theirs, SOURCE, TARGET))


@pytest.mark.parametrize("case", SCRATCH)
def test_a_scratch_model_starts_near_a_guess_trains_every_weight_and_is_read_back_exactly(case, tmp_path):
    model = new_model(**SCRATCH[case])
    logits = our_logits(model, SOURCE, TARGET)
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % VOCABULARY)
    assert loss.item() == pytest.approx(math.log(VOCABULARY), abs=0.3)
    loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    model.save(tmp_path, {name: 2 * parameter for name, parameter in model.named_parameters()})
    close(loaded(tmp_path).state_dict(), {name: 2 * weight for name, weight in model.state_dict().items()}, 0)


@pytest.mark.parametrize("case", ["causal letters", "causal words", "seq2seq", "gpt2", "t5"])
def test_no_causal_model_sees_ahead_or_across_sequences(case):
    model = shaken(new_model(**SCRATCH[case]) if case in SCRATCH else new_model(case, **SHAPE))
    batch, embedded = random_pack([20, 3, 19]), []
    model.words.register_forward_hook(lambda module, inputs, output: embedded.append(output))
    logits = our_logits(model, random_pack([4, 4, 9]) if model.kind == "seq2seq" else batch, batch)
    [inputs] = [each for each in embedded if len(each) == len(batch.tokens)]
    reached = [torch.autograd.grad(row.sin().sum(), inputs, retain_graph=True)[0].any(1) for row in logits]
    assert torch.equal(torch.stack(reached), torch.block_diag(*(torch.ones(n, n).tril() for n in batch.lengths)) > 0)


@pytest.mark.parametrize("family", ["esm", "t5", "distilbert"])
def test_recomputing_blocks_replays_dropout_and_keeps_less(family, tmp_path):
    model, results, kept = both_models(family, tmp_path)[0].train(), [], []
    for model.recompute in (False, True):
        torch.manual_seed(0)
        model.zero_grad()
        kept.append(sizes := [])
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            logits = our_logits(model, SOURCE, TARGET)
        logits.sin().mean().backward()
        results.append(gradients(model))
    close(*results, 1e-6)
    assert sum(kept[1]) < sum(kept[0]) / 3


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("family", ["esm", "flan-t5", "modernbert"])
def test_fixed_weights_change_no_gradient_over_several_passes(family, half, tmp_path):
    model = both_models(family, tmp_path)[0]

    def two_passes():
        model.zero_grad()
        for source, target in ((SOURCE, TARGET), (TARGET, SOURCE)):
            with torch.autocast("cpu", enabled=half), torch.no_grad():
                our_logits(model, source, target)
            with torch.autocast("cpu", enabled=half):
                logits = our_logits(model, source, target)
            logits.float().sin().mean().backward()
        return gradients(model)

    with fixed_weights():
        two_passes()
    shaken(model)  # nothing may be left over from the first time
    expected, model.recompute = two_passes(), True
    with fixed_weights():
        close(two_passes(), expected, 1e-2 if half else 1e-6)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "esm"])
def test_a_grown_model_repeats_its_positions_and_reads_short_input_as_before(family, tmp_path):
    before, _ = both_models(family, tmp_path / "first")
    files = find_model(str(tmp_path / "first"))
    old, new = files.length_limit, 2 * files.length_limit + 5
    assert files.grown(new).length_limit == new
    assert files.grown(old - 1) is files
    model = load_backbone(files.grown(new), None, False, language_head=True).eval()
    assert torch.equal(model(SOURCE), before(SOURCE))
    long = random_pack([new])
    long.tokens[:] = 7
    embeddings = model(long, None, 0)
    close(embeddings[old:], embeddings[:-old], 1e-6)
    model.save(tmp_path)
    close(model.token_logits(long, None), their_logits(auto_class(family).from_pretrained(tmp_path), long, None))


@pytest.mark.parametrize("family", [name for name in MASKED if name != "distilbert"])
def test_a_generator_is_shallower_and_can_share_the_words(family, tmp_path):
    discriminator = both_models(family, tmp_path)[0]
    config = generator_config(discriminator.config, {"hidden_size": 8} if family in ("bert", "electra") else {})
    generator = load_backbone(ModelFiles("generator", config), None, False, language_head=True)
    assert generator.depth == 1
    generator.words.weight = discriminator.words.weight
    generator.token_logits(SOURCE, torch.tensor([1])).sin().sum().backward()
    unseen_word = discriminator.words.weight.grad[2]
    assert unseen_word.any() == (family != "untied-bert")


def test_the_small_heads_of_a_checkpoint_are_kept_as_extras(tmp_path):
    theirs = transformers.ElectraForPreTraining(transformers.ElectraConfig(vocab_size=VOCABULARY, **SHAPE))
    theirs.save_pretrained(tmp_path)
    expected = theirs.discriminator_predictions.state_dict(prefix="discriminator_predictions.")
    close(loaded(tmp_path, language_head=False).extras, dict(expected), 0)


def test_modernbert_as_published_matches_transformers_on_long_input(tmp_path):
    both_models("modernbert", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    del config["layer_types"], config["rope_parameters"]
    config |= {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0, "local_rope_theta": 30.0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    batch, theirs = random_pack([301, 299, 140]), auto_class("modernbert").from_pretrained(tmp_path)
    close(loaded(tmp_path).token_logits(batch, None), their_logits(theirs, batch, None))


@pytest.mark.parametrize("family", ["modernbert", "gpt2", "t5"])
def test_the_path_for_other_devices_leaves_no_tensor_on_the_cpu(family, tmp_path):
    model, lengths = both_models(family, tmp_path)[0].train().to("meta"), np.array([200, 7, 190])
    batch = PackedBatch.of_tokens(torch.zeros(397, dtype=torch.int64, device="meta"), lengths)
    our_logits(model, batch, batch).sum().backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
