import json
import os
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from helpers import WORDS, gc_table, sentences
from hypothesis import settings
from running import Running

import seqtune
from seqtune.cli import main
from seqtune.hub import ModelUnavailable, find_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start

BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ESM_WORDS = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
SLOWEST_FILES = ["processes", "resume", "tune", "training", "export", "mirror", "cli", "explain", "methods", "language"]


def pytest_collection_modifyitems(items):
    """The slowest files come first, so that no worker is left alone with one at the end."""
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process, which spares importing torch again."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["seqtune", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def running(tmp_path_factory):
    with closing(Running(tmp_path_factory.mktemp("holds"))) as commands:
        yield commands


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def published():
    def fetch(name, weights=True):
        try:
            files = find_model(name)
            if weights:
                files.weight_files()
        except ModelUnavailable:
            pytest.skip(f"cannot download {name}")
        return files

    return fetch


@pytest.fixture(scope="session")
def gc_run(tmp_path_factory):
    """A finished regression run that has learned the share of G and C."""
    return seqtune.train(gc_table(400), target="y", epochs=6, out=tmp_path_factory.mktemp("gc") / "run", quiet=True)


def _save(model, folder, words):
    # Fresh biases are zero and fresh norms are one, which would hide a swapped pair of them.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    if words:
        (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    return str(folder)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Tiny Transformers models with random weights, in the published layouts."""
    torch.manual_seed(0)
    new, found = tmp_path_factory.mktemp, {}
    words = [*BERT_SPECIALS, *WORDS, "##s", "."]

    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=64, **SHAPE)
    found["bert"] = _save(transformers.BertForMaskedLM(config), new("bert"), words)

    config = transformers.DistilBertConfig(
        vocab_size=len(words), dim=32, n_layers=2, n_heads=4, hidden_dim=48, max_position_embeddings=64
    )
    found["distilbert"] = _save(transformers.DistilBertForMaskedLM(config), new("distilbert"), words)

    folder, residues = new("protbert"), [*BERT_SPECIALS, *"LAGVESIKRDTPNQFYHMCWXUBZO"]
    config = transformers.BertConfig(vocab_size=len(residues), max_position_embeddings=200, **SHAPE)
    found["protbert"] = _save(transformers.BertForMaskedLM(config), folder, residues)
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')

    esm = {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32, "token_dropout": True, **SHAPE}
    config = transformers.EsmConfig(position_embedding_type="rotary", max_position_embeddings=130, **esm)
    found["esm"] = _save(transformers.EsmForMaskedLM(config), new("esm"), ESM_WORDS)
    config = transformers.EsmConfig(emb_layer_norm_before=True, max_position_embeddings=130, **esm)
    found["esm1b"] = _save(transformers.EsmForMaskedLM(config), new("esm1b"), ESM_WORDS)

    folder, bpe = new("roberta"), tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(sentences(200), 300, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    bpe.save_model(str(folder))
    config = transformers.RobertaConfig(
        vocab_size=bpe.get_vocab_size(), max_position_embeddings=130, type_vocab_size=1, **SHAPE
    )
    found["roberta"] = _save(transformers.RobertaForMaskedLM(config), folder, None)
    return found
