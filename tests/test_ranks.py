"""Real DeepSpeed engines on two ranks, against a naive gradient. `make check-gpu-ranks` runs this on the GPUs."""

import gc
import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

import reference
from budwood import pipeline
from budwood.launch import run_on_ranks
from budwood.models.packed import PackedModel
from budwood.recipe import Recipe
from budwood.run_folder import RunFolder
from budwood.training import arguments, losses
from budwood.training.placement import place

STAGES = {
    "zero0": ["hardware.zero=0"],
    "zero1": ["hardware.zero=1"],
    "zero2": ["hardware.zero=2"],
    "zero3": ["hardware.zero=3"],
    "offload": ["hardware.offload=true"],
}
RECIPES = {"herbert_base": ["tokenizer.bpe_dropout=0", "model.init=mean"], "robbertje_bort": ["student.init=random"]}
COMMON = ["training.warmup_steps=0", "training.torch_compile=false", "data.batch_size=24", "model.dropout=0"]
# One such step subtracts the gradient itself.
PLAIN_STEP = ["training.optim=sgd", "training.learning_rate=1", "training.max_grad_norm=0", "training.weight_decay=0"]
ADAM = ["training.learning_rate=1e-3", "training.adam_epsilon=1e-6", "training.max_grad_norm=0.5"]
ADAM += ["training.save_steps=2"]
RESUMABLE = ["model.dropout=0.1", "training.save_steps=1", "training.save_total_limit=9", "training.learning_rate=1e-3"]
TWO_PHASES = (
    "phases=[{steps: 1, start_rate: 1, end_rate: 1}, {steps: 1, start_rate: 1, end_rate: 1, model_dropout: no}]"
)
SMALL_ROWS = "hardware.micro_batch_tokens=300"
MOVES = [("alone", "zero2"), ("zero2", "zero3"), ("zero3", "zero1"), ("zero0", "offload")]


def copy_checkpoint(source, job):
    shutil.copytree(source.folder.checkpoints / "checkpoint-2", job.folder.checkpoints / "checkpoint-2")


class GraphCounter(TrainerCallback):
    """How many graphs have been compiled: at first, and after each step."""

    def __init__(self):
        self.counts = []
        self.on_step_end()

    def on_step_end(self, *_, **__):
        self.counts.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])


@dataclass
class InTurn:
    """Many runs in one set of processes, which are slow to start."""

    jobs: dict
    starts: dict  # the job whose checkpoint a job resumes from

    def __call__(self):
        gc.freeze()  # DeepSpeed collects garbage many times as it starts
        arguments.CPU_REDUCTION["reduce_bucket_size"] = 3000  # several buckets, and embeddings that fit in none
        config_for = arguments.deepspeed_config
        for name, job in self.jobs.items():
            if name == "bf16 control":
                arguments.deepspeed_config = lambda placement: config_for(placement) | {"data_types": {}}
            if name in self.starts and torch.distributed.get_rank() == 0:
                copy_checkpoint(self.starts[name], job)
            torch.distributed.barrier()
            if job.placement.compile:
                torch.compiler.reset()
            trainer, graphs = job.build_trainer(), GraphCounter()
            trainer.add_callback(graphs)
            trainer.train(resume_from_checkpoint=job.folder.last_checkpoint())
            engine = trainer.model_wrapped
            facts = {"class": type(engine).__name__, "rows": trainer.args.gradient_accumulation_steps}
            (job.folder.path / f"graphs-{torch.distributed.get_rank()}.json").write_text(json.dumps(graphs.counts))
            if job.placement.zero:
                facts |= {"stage": engine.zero_optimization_stage(), "ranks": engine.dp_world_size}
                facts |= {"offload": engine.zero_offload_optimizer() is not None}
            if torch.distributed.get_rank() == 0:
                (job.folder.path / "engine.json").write_text(json.dumps(facts))
            arguments.deepspeed_config = config_for
            unset_hf_deepspeed_config()


@pytest.fixture(scope="module")
def ranks(pytestconfig):
    return torch.cuda.device_count() if pytestconfig.getoption("--gpu") else 2


@pytest.fixture(scope="module")
def prepare(tiny_request, tmp_path_factory):
    def make(recipe, *overrides, nproc, steps=1):
        output = tmp_path_factory.mktemp("run")
        settings = tiny_request(
            recipe, output, *RECIPES[recipe], *COMMON, *overrides, steps=steps, nproc=nproc
        ).settings()
        return pipeline.prepare(Recipe.find(recipe), pipeline.method_for(settings), place(settings), RunFolder(output))

    return make


@pytest.fixture(scope="module")
def alone(prepare):
    job = prepare("herbert_base", *ADAM, "hardware.zero=0", nproc=1, steps=3)
    job()
    return job


@pytest.fixture(scope="module")
def jobs(prepare, alone, ranks, pytestconfig):
    bf16 = [*PLAIN_STEP, "training.bf16=true", f"data.batch_size={64 * ranks}", "hardware.micro_batch_tokens=64"]
    on_gpu = pytestconfig.getoption("--gpu")
    has_bf16 = not on_gpu or torch.cuda.get_device_capability()[0] >= 8
    jobs, starts = {}, {}
    for name, stage in STAGES.items():
        for recipe in RECIPES:
            jobs[f"{recipe} {name}"] = prepare(recipe, *PLAIN_STEP, SMALL_ROWS, *stage, nproc=ranks)
        jobs[f"adam {name}"] = prepare("herbert_base", *ADAM, SMALL_ROWS, *stage, nproc=ranks, steps=3)
        if name != "zero0" and has_bf16:
            jobs[f"bf16 {name}"] = prepare("herbert_base", *bf16, *stage, nproc=ranks)
        if name != "offload":
            for kind in ("unbroken", "resumed"):
                precision = f"training.bf16={has_bf16}"
                jobs[f"{name} {kind}"] = prepare("herbert_base", *RESUMABLE, precision, *stage, nproc=ranks, steps=4)
            starts[f"{name} resumed"] = jobs[f"{name} unbroken"]
    for kind in ("unbroken", "resumed"):
        jobs[f"adafactor {kind}"] = prepare(
            "herbert_base", *RESUMABLE, "training.optim=adafactor", nproc=ranks, steps=4
        )
    starts["adafactor resumed"] = jobs["adafactor unbroken"]
    for before, after in MOVES:
        jobs[f"{before} to {after}"] = prepare("herbert_base", *ADAM, *STAGES[after], nproc=ranks, steps=3)
        starts[f"{before} to {after}"] = alone if before == "alone" else jobs[f"adam {before}"]
    for recipe in RECIPES:
        for compiled in (True, False):
            # As a GPU trains by default. The second phase has no dropout.
            switches = [f"training.bf16={has_bf16}", f"training.torch_compile={compiled}", "model.dropout=0.01"]
            switches += ["training.torch_compile_backend=eager"] * (compiled and not on_gpu)
            switches += [TWO_PHASES]
            jobs[f"{recipe} compiled {compiled}"] = prepare(recipe, *switches, SMALL_ROWS, nproc=ranks, steps=4)
    if has_bf16:
        jobs["bf16 control"] = prepare("herbert_base", *bf16, *STAGES["zero2"], nproc=ranks)
    run_on_ranks(InTurn(jobs, starts), replace(jobs["herbert_base zero2"].placement, zero=2), timeout=300)
    return jobs


def weights(job):
    return load_file(job.folder.last_checkpoint() / "model.safetensors")


def descent(job, dtype=torch.float32):
    """What training has subtracted. DeepSpeed's float32 weights start from their bf16 values."""
    initial, trained = load_file(job.folder.initial_model / "model.safetensors"), weights(job)
    assert initial.keys() == trained.keys()
    return {name: initial[name].to(dtype).float() - trained[name] for name in initial}


def logged(job):
    return [json.loads(line) for line in job.folder.metrics.read_text().splitlines()]


def assert_naive_step(job):
    stock = AutoModelForMaskedLM.from_pretrained(job.folder.initial_model).eval()
    parameters = dict(stock.named_parameters())
    batch = job.steps.at(0).row(np.arange(job.steps.batch_size))
    if job.settings.distils:
        terms = reference.distillation_terms(stock, AutoModelForMaskedLM.from_pretrained(job.settings.teacher), batch)
    else:
        heads = PackedModel.load(job.folder.initial_model)
        terms = reference.herbert_terms(stock, heads.pooler, heads.order_head, batch)
        parameters = heads.stored_parameters() | parameters
    loss = sum(job.settings.loss[name] * term for name, term in terms.items())
    assert reference.error(descent(job), reference.gradients(loss, parameters)) < 1e-4
    row = logged(job)[-1]
    assert row["tokens"] == sum(batch.lengths)
    assert row["loss"] == pytest.approx(loss.item(), rel=1e-4)
    for name, term in terms.items():
        assert row[f"loss/{name}"] == pytest.approx(term.item(), rel=1e-4)


@pytest.mark.parametrize("stage", STAGES)
def test_the_engine_ran(jobs, ranks, stage):
    facts = json.loads((jobs[f"herbert_base {stage}"].folder.path / "engine.json").read_text())
    assert facts.pop("rows") > 1 or ranks > 2
    if stage != "zero0":
        number = 3 if stage == "offload" else int(stage[-1])
        assert facts == {"class": "DeepSpeedEngine", "stage": number, "ranks": ranks, "offload": stage == "offload"}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_stage_takes_the_naive_gradient(jobs, recipe, stage):
    assert_naive_step(jobs[f"{recipe} {stage}"])


@pytest.mark.parametrize("row_tokens", [64, 300, 4096])
@pytest.mark.parametrize("recipe", RECIPES)
def test_one_rank_takes_the_naive_gradient_under_any_accumulation(prepare, recipe, row_tokens):
    job = prepare(recipe, *PLAIN_STEP, f"hardware.micro_batch_tokens={row_tokens}", "hardware.zero=0", nproc=1)
    job()
    assert_naive_step(job)


def test_adam_with_clipping_and_decay_is_the_same_everywhere(alone, jobs):
    assert logged(alone)[1]["grad_norm"] > 0.5
    for stage in STAGES:
        job = jobs[f"adam {stage}"]
        assert reference.error(descent(job), descent(alone)) < 1e-3, stage
        for ours, theirs in zip(logged(job), logged(alone), strict=True):
            assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-3), stage


@pytest.mark.parametrize("before, after", [*MOVES, ("zero2", "alone"), ("offload", "alone")])
def test_a_run_resumes_on_other_ranks_and_stages_with_its_optimizer_state(prepare, alone, jobs, before, after):
    if after == "alone":
        job = prepare("herbert_base", *ADAM, "hardware.zero=0", nproc=1, steps=3)
        copy_checkpoint(jobs[f"adam {before}"], job)
        job()
    else:
        job = jobs[f"{before} to {after}"]
    # With its moments lost, the last step would be off by about its own length.
    assert reference.error(descent(job), descent(alone)) < 1e-3
    ours, theirs = (load_file(one.folder.last_checkpoint() / "optimizer.safetensors") for one in (job, alone))
    for key in ("step", "exp_avg", "exp_avg_sq"):
        assert reference.error(ours, {name: value for name, value in theirs.items() if name.endswith(key)}) < 1e-3
    for ours, theirs in zip(logged(job), logged(alone), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=1e-3)


def test_bf16_loses_nothing_to_accumulation(jobs, ranks):
    if "bf16 control" not in jobs:
        pytest.skip("this GPU has no bf16")
    job = jobs["bf16 control"]
    device = job.placement.device
    model = PackedModel.load(job.folder.initial_model).to(device, torch.bfloat16).eval()
    model.use_flash_attention(job._flash(model.config, torch.device(device)))
    rows = job.steps.rows(0, 0, 1, 64 * ranks)
    masked, pairs = (sum(row.counts[item] for row in rows) for item in ("masked", "pairs"))
    exact = {name: torch.zeros(weight.shape) for name, weight in model.stored_parameters().items()}
    for row in rows:
        output = model.encode(row.to(device))
        loss = losses.masked_lm(output).total / masked + 0.1 * losses.sentence_order(output).total / pairs
        for name, gradient in reference.gradients(loss * ranks, model.stored_parameters()).items():
            exact[name] += gradient.float().cpu() / ranks
    errors = {}
    for name in [name for name in jobs if name.startswith("bf16")]:
        assert json.loads((jobs[name].folder.path / "engine.json").read_text())["rows"] == 64
        actual = descent(jobs[name], torch.bfloat16)
        assert name == "bf16 control" or reference.error(actual, exact) < 2**-7
        # ZeRO-3 rounds differently inside its linear layers. The output bias shows accumulation alone.
        errors[name] = reference.error(actual, {"cls.predictions.bias": exact["cls.predictions.bias"]})
    # One rounding to bf16 is up to 2**-8. The control adds up in bf16, and shows that this test can tell.
    assert errors.pop("bf16 control") > 2**-7 and max(errors.values()) < 2**-8, errors


@pytest.mark.parametrize("stage", ["zero0", "zero1", "zero2", "zero3", "adafactor"])
def test_a_resumed_run_equals_an_unbroken_one(jobs, stage):
    unbroken, resumed = jobs[f"{stage} unbroken"], jobs[f"{stage} resumed"]
    # GPU kernels add in no fixed order.
    tolerance = 0 if unbroken.placement.device == "cpu" else 0.05
    assert reference.error(descent(resumed), descent(unbroken)) <= tolerance
    for ours, theirs in zip(logged(resumed), logged(unbroken), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=tolerance, abs=tolerance)


@pytest.mark.parametrize("recipe", RECIPES)
def test_nothing_is_compiled_after_the_first_step_even_when_dropout_ends(jobs, recipe):
    before, first, *later = json.loads((jobs[f"{recipe} compiled True"].folder.path / "graphs-0.json").read_text())
    assert before < first and later == [first] * 3


@pytest.mark.parametrize("recipe", RECIPES)
def test_compiled_layers_train_like_plain_ones_under_zero_2(jobs, recipe):
    compiled, plain = (jobs[f"{recipe} compiled {switch}"] for switch in (True, False))
    assert (compiled.placement.compile, compiled.placement.zero) == (True, 2)
    for ours, theirs in zip(logged(compiled)[1:], logged(plain)[1:], strict=True):
        # The two draw different dropout masks.
        assert (ours["loss"], ours["eval_loss"]) == pytest.approx((theirs["loss"], theirs["eval_loss"]), rel=0.02)
        assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=0.15)


def test_checkpoints_hold_the_float32_master_weights(jobs):
    for stage in ("zero1", "zero2", "zero3"):
        weight = weights(jobs[f"{stage} unbroken"])["bert.encoder.layer.0.output.dense.weight"]
        assert weight.dtype == torch.float32
        assert (weight != weight.bfloat16().float()).float().mean() > 0.9
