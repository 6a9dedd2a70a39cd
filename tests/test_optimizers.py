"""Optimizers, parameter groups and schedules, each held to torch, to Transformers or to the formula."""

import pytest
import torch
import transformers
from helpers import events, gc_table, job_of, sentences
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import seqtune
from seqtune.model.heads import Head
from seqtune.recipe.training import ScheduleSettings
from seqtune.training import schedule
from seqtune.training.loop import training_steps

TEXTS, LABELS = sentences(24), [0, 1, 2] * 8


class PlainLamb(torch.optim.Optimizer):
    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in (each for each in group["params"] if each.grad is not None):
                state = self.state[w]
                state["m"] = 0.9 * state.get("m", 0) + 0.1 * w.grad
                state["v"] = 0.999 * state.get("v", 0) + 0.001 * w.grad**2
                u = state["m"] / (state["v"].sqrt() + 1e-6) + group["weight_decay"] * w
                trust = min(w.norm(), 10) / u.norm() if w.norm() and u.norm() else 1
                w -= group["lr"] * trust * u


def adafactor(**options):
    usual = {"relative_step": False, "scale_parameter": False}
    return lambda groups, lr: transformers.Adafactor(
        groups, None if options.get("relative_step") else lr, **usual | options
    )


REFERENCES = {
    "adamw": ({"betas": [0.8, 0.9], "eps": 1e-6}, lambda g, lr: torch.optim.AdamW(g, lr, (0.8, 0.9), 1e-6)),
    "adam": ({"eps": 1e-6}, lambda groups, lr: torch.optim.Adam(groups, lr, eps=1e-6)),
    "sgd": ({"momentum": 0.9}, lambda groups, lr: torch.optim.SGD(groups, lr, 0.9)),
    "lamb": ({}, PlainLamb),
    "adafactor": ({}, adafactor()),
    "adafactor scaled": (
        {"scale_parameter": True, "momentum": 0.5, "clip_threshold": 0.7, "decay_rate": -0.5},
        adafactor(scale_parameter=True, beta1=0.5, clip_threshold=0.7, decay_rate=-0.5),
    ),
    "adafactor relative": ({"relative_step": True}, adafactor(relative_step=True)),
    "adafactor warming": (
        {"relative_step": True, "warmup_init": True},
        adafactor(relative_step=True, warmup_init=True),
    ),
}


def bert_job(models, sets, **flags):
    usual = {"schedule.kind": "constant", "schedule.warmup_steps": 0, "training.weight_decay": 0.1}
    flags = {"target": "y", "model": models["bert"], "dropout": 0, "steps": 5, "batch_size": 8, "lr": 2e-3} | flags
    return job_of({"text": TEXTS, "y": LABELS}, usual | {"training.head_lr": 2e-3} | sets, **flags)


def assert_follows_reference(models, job, make, clip=lambda parameters: None):
    """Transformers' BERT under an MLP head, trained by a plain loop, ends with the job's weights."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["bert"])
    encoder = transformers.AutoModel.from_pretrained(models["bert"], add_pooling_layer=False).eval()
    head = torch.nn.Sequential(torch.nn.Linear(32, 7), torch.nn.GELU(), torch.nn.Linear(7, 3))
    head[0].load_state_dict(job.network.head.dense.state_dict())
    head[2].load_state_dict(job.network.head.out.state_dict())
    named = {**dict(encoder.named_parameters()), **dict(head.named_parameters(prefix="head"))}
    optimizer = make(named)
    for record in training_steps(job):
        rows = job.plan.rows_at(record.step)
        inputs = tokenizer([TEXTS[row] for row in rows], padding=True, return_tensors="pt")
        real = inputs["attention_mask"][..., None]
        pooled = (encoder(**inputs).last_hidden_state * real).sum(1) / real.sum(1)
        loss = functional.cross_entropy(head(pooled), torch.tensor(LABELS)[rows])
        loss.backward()
        clip(named.values())
        optimizer.step()
        encoder.zero_grad()
        head.zero_grad()
        assert record.loss == pytest.approx(loss.item(), rel=2e-4)
    ours = job.network.backbone.to_published(job.network.backbone.state_dict())
    for name, tensor in ours.items():
        if not name.endswith("key.bias"):  # its gradient is rounding alone, which these optimizers magnify
            torch.testing.assert_close(tensor, named[name.removeprefix("bert.")].data, atol=5e-5, rtol=0, msg=name)
    torch.testing.assert_close(job.network.head.out.weight, head[2].weight, atol=5e-5, rtol=0)


MLP = {"model.head": "mlp", "model.head_width": 7, "training.clip_norm": None}


@pytest.mark.parametrize("name", REFERENCES)
def test_each_optimizer_follows_its_reference(models, name):
    options, reference = REFERENCES[name]
    sets = {f"optimizer.{key}": value for key, value in (options | {"name": name.split()[0], "no_decay": []}).items()}
    job = bert_job(models, sets | MLP)
    assert_follows_reference(
        models, job, lambda named: reference([{"params": named.values(), "weight_decay": 0.1}], 2e-3)
    )


@pytest.mark.parametrize("kind", ["norm", "value"])
def test_clipping_is_torchs(models, kind):
    sets = MLP | {f"training.clip_{kind}": 0.003, "optimizer.name": "sgd", "training.weight_decay": 0}
    job, clip = bert_job(models, sets | {"training.head_lr": 1}, lr=1), getattr(torch.nn.utils, f"clip_grad_{kind}_")
    assert_follows_reference(models, job, lambda named: torch.optim.SGD(named.values(), 1), lambda p: clip(p, 0.003))


def test_groups_pick_parameters_by_published_name_and_by_layer(models):
    groups = [
        {"names": "query", "layers": [1], "lr": 1e-2},
        {"layers": [0], "lr": 5e-4, "weight_decay": 2},
        {"names": ["word_embeddings"], "freeze": True},
    ]
    sets = {"optimizer.groups": groups, "optimizer.no_decay": ["LayerNorm"], "optimizer.eps": 1e-6}

    def make(named):
        def settings(name):
            rate = 1e-2 if "layer.1.attention.self.query" in name else 5e-4 if "layer.0." in name else 2e-3
            decay = 0 if "LayerNorm" in name else 2 if "layer.0." in name else 0.1
            return {"lr": 4e-3 if name.startswith("head") else rate, "weight_decay": decay}

        trained = [{"params": [each], **settings(name)} for name, each in named.items() if "word_emb" not in name]
        return torch.optim.AdamW(trained, eps=1e-6)

    assert_follows_reference(models, bert_job(models, sets | MLP | {"training.head_lr": 4e-3}), make)


def test_a_group_that_matches_nothing_is_refused(models):
    with pytest.raises(seqtune.UserError, match=r"Entry 1 of optimizer.groups matches no parameter"):
        bert_job(models, {"optimizer.groups": [{"names": "decoder"}]})


@pytest.mark.parametrize("dropout", [False, True])
def test_a_frozen_backbone_keeps_its_weights_and_by_default_has_no_dropout(models, dropout):
    job = bert_job(models, {"model.frozen_dropout": dropout}, method="frozen", dropout=0.1)
    before = {name: tensor.clone() for name, tensor in job.network.state_dict().items()}
    list(training_steps(job))
    changed = {name for name, tensor in job.network.state_dict().items() if not torch.equal(tensor, before[name])}
    assert changed == {name for name, _ in job.network.named_parameters() if name.startswith("head.")}
    assert isinstance(job.network.head, Head) and job.network.head.training
    assert job.network.backbone.training == dropout


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ({"kind": "linear"}, "linear", {}),
        ({"kind": "constant"}, "constant_with_warmup", {}),
        ({"kind": "cosine"}, "cosine", {}),
        ({"kind": "cosine", "cycles": 1.5}, "cosine", {"num_cycles": 1.5}),
        ({"kind": "restarts", "cycles": 3}, "cosine_with_restarts", {"num_cycles": 3}),
        ({"kind": "polynomial", "power": 2, "end_lr": 1e-3}, "polynomial", {"power": 2, "lr_end": 1e-3}),
        ({"kind": "inverse_sqrt"}, "inverse_sqrt", {}),
    ],
)
@pytest.mark.parametrize("warmup", [0, 5])
def test_each_schedule_is_that_of_transformers(ours, theirs, options, warmup):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    reference = transformers.get_scheduler(theirs, optimizer, warmup, 50, options)
    for done in range(51):
        rate = schedule.rate(ScheduleSettings(warmup_steps=warmup, **ours), 0.1, done, 50)
        assert rate == pytest.approx(reference.get_last_lr()[0], abs=1e-12)
        optimizer.step()
        reference.step()


@given(st.lists(st.floats(-1, 1), max_size=30), st.booleans(), st.sampled_from(["rel", "abs"]), st.integers(0, 2))
def test_plateau_drops_are_torchs(scores, lower, mode, cooldown):
    shared = {"factor": 0.5, "patience": 1, "threshold": 0.1, "threshold_mode": mode, "cooldown": cooldown}
    settings, plateau = ScheduleSettings(kind="plateau", warmup_steps=0, end_lr=0.02, **shared), schedule.Plateau()
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min" if lower else "max", min_lr=0.02, **shared)
    for score in (round(score, 3) + 1e-4 * place for place, score in enumerate(scores)):
        plateau.observe(score, lower, settings)
        reference.step(score)
        assert schedule.rate(settings, 0.1, 1, 50, plateau.drops) == pytest.approx(optimizer.param_groups[0]["lr"])


def test_a_run_that_stops_improving_drops_its_rate_and_then_stops():
    valid = gc_table(40, seed=1)
    valid["y"] = [1 - value for value in valid["y"]]  # so the model gets worse as it learns
    sets = {"schedule.kind": "plateau", "schedule.patience": 1, "schedule.warmup_steps": 0, "training.patience": 3}
    flags = {"steps": 400, "eval_every": 3, "log_every": 1, "lr": 1e-3, "quiet": True, "baselines": False}
    run = seqtune.train(gc_table(), target="y", valid=valid, set=sets | {"training.metric": "mse"}, **flags)
    best = run.result["best_step"]
    assert run.result["steps"] == best + 4 * 3 < run.result["planned_steps"]
    rates = {event["step"]: event["lr"] for event in events(run, "train")}
    assert rates[best + 7] == pytest.approx(rates[best + 6] / 10)
    assert max(rates) == run.result["steps"]
