"""Damage, full disks, divergence, `--from` and export, in one process."""

import json
import resource
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import budwood
import tiny
from budwood import store
from budwood.data.batches import Steps
from budwood.errors import Diverged, Stopped, UserError
from budwood.export import export_checkpoint
from budwood.run_folder import RunFolder
from budwood.training import checkpoints
from budwood.training.trainer import WeightedLossTrainer

SETTINGS = "tokenizer.bpe_dropout=0", "model.init=mean", "training.learning_rate=3e-3", "training.save_steps=2"
SETTINGS += "training.logging_steps=2", "training.eval_steps=6", "training.save_total_limit=3"


def weights(folder):
    return (folder / "model" / "model.safetensors").read_bytes()


def metrics(folder):
    return [json.loads(line) | {"seconds": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()]


def saved(folder):
    return sorted(path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoints/checkpoint-*"))


def changed(request, *overrides, **options):
    return replace(request, overrides=[*request.overrides, *overrides], **options)


def at(request, step):
    return request.output / "checkpoints" / f"checkpoint-{step}"


@pytest.fixture(scope="module", autouse=True)
def no_pictures():
    """They would take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("budwood.pipeline.write_report", lambda *_: None)
        patch.setattr("budwood.preparation.report_fit", lambda *_: {})
        yield


@pytest.fixture(scope="module")
def unbroken(tiny_request, tmp_path_factory):
    request = tiny_request("herbert_base", tmp_path_factory.mktemp("unbroken"), *SETTINGS, steps=6)
    budwood.run(request)
    return request


@pytest.fixture
def unfinished(unbroken, tmp_path):
    """As a kill in the last step leaves it."""
    ignored = shutil.ignore_patterns("model", "checkpoint-6", "fills.json")
    return replace(unbroken, output=shutil.copytree(unbroken.output, tmp_path / "run", ignore=ignored))


@contextmanager
def files_limited_to(size):
    """The kernel then refuses a write part of the way through, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_any_damage_to_any_file_is_found(unfinished):
    checkpoint = at(unfinished, 4)
    assert {path.suffix for path in checkpoint.iterdir()} == {".json", ".jsonl", ".yaml", ".safetensors"}
    for path in list(checkpoint.iterdir()):
        whole = path.read_bytes()
        for spoil in (flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:-1]), lambda path: path.unlink()):
            spoil(path)
            assert checkpoint not in checkpoints.whole_checkpoints(checkpoint.parent) or checkpoints.damage(checkpoint)
            path.write_bytes(whole)
    assert checkpoints.damage(checkpoint) is None


def test_a_damaged_newest_checkpoint_is_set_aside(unbroken, unfinished, capsys):
    flip_a_bit(at(unfinished, 4) / "optimizer.safetensors")
    (unfinished.output / "metrics.jsonl").write_text('{"step": 0, "lo')
    cached = set(store.cache_root().glob("*/*"))
    budwood.run(unfinished)
    assert set(store.cache_root().glob("*/*")) == cached  # the checkpoint's tokenizer finds the same index
    assert "optimizer.safetensors is not as it was written" in (said := capsys.readouterr().err)
    assert "Resuming after step 2." in said and saved(unfinished.output) == ["2", "4", "4-damaged", "6"]
    assert weights(unfinished.output) == weights(unbroken.output)
    assert metrics(unfinished.output) == metrics(unbroken.output)


def test_a_run_resumes_on_a_machine_with_an_empty_cache(unbroken, unfinished, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    budwood.run(unfinished)
    assert "Training a tokenizer" not in capsys.readouterr().err
    assert weights(unfinished.output) == weights(unbroken.output)


def test_a_full_disk_never_costs_the_last_checkpoint(unbroken, unfinished):
    request, size = changed(unfinished, "training.save_total_limit=1"), len(weights(unbroken.output))
    for limit in (size // 2, size + 1):  # in the weights, and in the optimizer's state
        with files_limited_to(limit), pytest.raises(UserError, match=r"Cannot write .*checkpoint-6.*Free some space"):
            budwood.run(request)
        assert saved(request.output) == ["2", "4"]
    budwood.run(request)
    assert saved(request.output) == ["6"] and weights(request.output) == weights(unbroken.output)
    assert metrics(request.output) == metrics(unbroken.output)


def test_a_full_or_unwritable_cache_is_explained_and_keeps_nothing(unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    with files_limited_to(10_000), pytest.raises(UserError, match="set BUDWOOD_CACHE to a larger disk"):
        budwood.run(replace(unbroken, output=tmp_path / "run"))
    assert not list(tmp_path.rglob("*.partial"))
    monkeypatch.setenv("BUDWOOD_CACHE", str(tiny.SAMPLE))
    with pytest.raises(UserError, match="Cannot write to the cache"):
        store.cached("kind", 1, print)


def test_the_room_that_a_run_needs_is_checked_before_its_text_is_read(unbroken, tmp_path, monkeypatch):
    # Three are kept, one is interim and one is being written.
    tensors = sum(path.stat().st_size for path in at(unbroken, 6).glob("*.safetensors"))
    needed, request = 5 * tensors + 2 * len(weights(unbroken.output)), replace(unbroken, output=tmp_path / "run")
    monkeypatch.setattr("budwood.preparation.prepare_corpus", lambda _: 1 / 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0.9 * needed))
    with pytest.raises(UserError, match=r"needs \d+ MB more for the model and its checkpoints"):
        budwood.run(request)
    assert not request.output.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1.1 * needed))
    with pytest.raises(ZeroDivisionError):
        budwood.run(request)


def test_the_clock_saves_between_planned_checkpoints_and_changes_nothing(unbroken, tmp_path, monkeypatch):
    request, begin_step = replace(unbroken, output=tmp_path), WeightedLossTrainer.begin_step

    def fail_in_step_6(trainer):
        begin_step(trainer)
        _ = 1 / (trainer.state.global_step - 5)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(WeightedLossTrainer, "begin_step", fail_in_step_6)
        budwood.run(changed(request, "hardware.checkpoint_minutes=1e-9"))
    assert saved(tmp_path) == ["2", "4", "5"]
    budwood.run(request)
    assert saved(tmp_path) == ["2", "4", "6"]
    assert (weights(tmp_path), metrics(tmp_path)) == (weights(unbroken.output), metrics(unbroken.output))


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.sampled_from([None, 1, 2, 3]))
def test_rotation_keeps_the_newest_a_spare_and_the_planned(tmp_path_factory, interim, keep):
    folder = tmp_path_factory.mktemp("rotation")
    for step, flag in enumerate(interim):
        (folder / f"checkpoint-{step}").mkdir()
        (folder / f"checkpoint-{step}" / "complete.json").write_text(json.dumps({"files": {}, "interim": flag}))
        checkpoints.rotate(folder, keep)
    left = {checkpoints.step_of(path) for path in folder.iterdir()}
    planned = [step for step, flag in enumerate(interim) if not flag][-(keep or 99) :]
    assert left >= {len(interim) - 1, *planned}
    assert min(len(interim), keep or 2, 2) <= len(left) <= max(len(planned) + 1, 2)


def test_rotation_drops_a_link_and_leaves_what_it_leads_to(tmp_path):
    folder, moved = tmp_path / "checkpoints", tmp_path / "moved"
    for checkpoint in (moved, folder / "checkpoint-3"):
        checkpoint.mkdir(parents=True)
        checkpoints.seal(checkpoint, None, interim=False)
    (folder / "checkpoint-1").symlink_to(tmp_path / "gone")
    (folder / "checkpoint-2").symlink_to(moved)
    checkpoints.rotate(folder, 1)
    assert [path.name for path in folder.iterdir()] == ["checkpoint-3"] and checkpoints.given(moved) == moved


def test_a_run_whose_newest_checkpoint_is_on_a_missing_disk_waits_for_it(unfinished, tmp_path):
    link = unfinished.output / "checkpoints" / "checkpoint-5"
    link.symlink_to(tmp_path / "unmounted")
    with pytest.raises(UserError, match="unmounted, where there is no whole checkpoint"):
        budwood.run(unfinished)
    assert link.is_symlink()


def test_ctrl_c_in_a_script_saves_and_gives_the_handlers_back(unfinished, monkeypatch):
    handlers, begin_step = [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))], WeightedLossTrainer.begin_step
    monkeypatch.setattr(WeightedLossTrainer, "begin_step", lambda self: (begin_step(self), signal.raise_signal(2)))
    with pytest.raises(Stopped) as stopped:
        budwood.run(unfinished)
    assert stopped.value.code == 130 and saved(unfinished.output) == ["2", "4", "5"]
    assert [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))] == handlers

    monkeypatch.setattr("budwood.processes.ECHO_SECONDS", 0)
    monkeypatch.setattr(WeightedLossTrainer, "begin_step", lambda _: [*map(signal.raise_signal, (2, 2))])
    with pytest.raises(KeyboardInterrupt):
        budwood.run(unfinished)
    assert saved(unfinished.output) == ["2", "4", "5"]


@pytest.mark.parametrize(
    "spoil, what",
    [
        (lambda loss, model: loss * torch.nan, "The loss"),
        # The loss is finite, and its gradient is not.
        (lambda loss, model: loss + (model.pooler.bias * 0).sum().sqrt(), r"\S+\.(weight|bias)"),
    ],
)
def test_nothing_that_is_not_finite_reaches_a_checkpoint(unfinished, monkeypatch, spoil, what):
    loss_of = WeightedLossTrainer._weighted_loss

    def spoiled(self, counts, model, batch):
        loss = spoil(loss_of(self, counts, model, batch), model)
        self._means["loss"] = loss.detach()
        return loss

    monkeypatch.setattr(WeightedLossTrainer, "_weighted_loss", spoiled)
    with pytest.raises(Diverged, match=rf"{what} is not finite at step 5.* --from \S+checkpoint-2 "):
        budwood.run(changed(unfinished, "training.save_steps=1"))
    assert saved(unfinished.output) == ["2", "4"]
    assert not any(word in (unfinished.output / "metrics.jsonl").read_text() for word in ("NaN", "Infinity"))


def test_from_a_copied_checkpoint_with_the_same_settings_is_the_same_run(unbroken, tmp_path):
    source = shutil.copytree(at(unbroken, 2), tmp_path / "kept")
    request = replace(unbroken, output=tmp_path / "run", start_from=source)
    budwood.run(request)
    assert (weights(request.output), metrics(request.output)) == (weights(unbroken.output), metrics(unbroken.output))
    assert RunFolder(request.output).recorded_compute() == RunFolder(unbroken.output).recorded_compute()

    # It resumes by itself, once the source is gone.
    for path in (source, request.output / "model", at(request, 6)):
        shutil.rmtree(path)
    budwood.run(request)
    assert weights(request.output) == weights(unbroken.output)


def test_from_takes_new_settings_and_text_and_keeps_the_tokenizer_and_place(unbroken, tmp_path, monkeypatch):
    places, places_of = [], Steps.places
    (tmp_path / "other.txt").write_text("\n".join(tiny.LINES[:60]), encoding="utf-8")
    given = [one for one in unbroken.overrides if not one.startswith(("tokenizer.vocab", "model.init", "model.source"))]
    request = replace(unbroken, overrides=given, corpus=[tmp_path / "other.txt"], steps=8)
    request = changed(request, "training.learning_rate=1e-4", "data.batch_size=20", "training.logging_steps=1")
    request = replace(request, output=tmp_path / "run", start_from=at(unbroken, 4))

    def record(self, step):
        places.extend(places_of(self, step) if self.at(step).seed else ())  # validation's seed is 0
        return places_of(self, step)

    monkeypatch.setattr(Steps, "places", record)
    model = budwood.run(request)
    assert places == list(range(4 * 8, 4 * 8 + 4 * 20))
    rows = metrics(request.output)
    assert rows[:3] == metrics(unbroken.output)[:3]
    assert [row["learning_rate"] for row in rows[3:]] == pytest.approx([1e-4 * n / 8 for n in (4, 3, 2, 1)])
    assert (model / "tokenizer.json").read_bytes() == (unbroken.output / "model" / "tokenizer.json").read_bytes()
    assert RunFolder(request.output).recorded_settings().model.init == "mean"


def test_from_refuses_what_cannot_work_and_writes_nothing(unbroken, unfinished, tiny_request, tmp_path):
    request = replace(unbroken, output=tmp_path / "new", start_from=at(unfinished, 4))
    flip_a_bit(at(unfinished, 2) / "model.safetensors")
    for wrong, message in [
        (replace(request, output=unfinished.output), "holds another already"),
        (replace(request, start_from=unfinished.output), r"not a whole checkpoint. Give one of: \S+checkpoint-2, "),
        (replace(request, start_from=at(unfinished, 2)), "is damaged"),
        (replace(request, steps=4), "ends at step 4"),
        (changed(request, "tokenizer.vocab_size=900"), "is 1200 in the checkpoint"),
        (changed(request, "training.optim=sgd"), "another optimizer"),
        (tiny_request("robbertje_bort", request.output, steps=6, start_from=request.start_from), "other method"),
    ]:
        with pytest.raises(UserError, match=message):
            budwood.run(wrong)
    assert not request.output.exists()


def test_an_unusual_optimizer_resumes_from_trainers_own_files(unbroken, tmp_path):
    first = changed(unbroken, "training.optim=adafactor", output=tmp_path / "first")
    budwood.run(first)
    assert checkpoints.layout_of(at(first, 4)) == checkpoints.Layout(1, 0)
    budwood.run(replace(first, output=tmp_path / "second", start_from=at(first, 4)))
    assert weights(tmp_path / "second") == weights(first.output)


def test_any_checkpoint_exports_as_a_stock_model(unbroken, unfinished, tmp_path):
    flip_a_bit(at(unfinished, 4) / "optimizer.safetensors")  # no part of the model
    (tmp_path / "empty").mkdir()
    for folder in (tmp_path / "new" / "model", tmp_path / "empty"):
        export_checkpoint(at(unfinished, 4), folder)
        assert {path.name for path in folder.iterdir()} == {
            path.name for path in (unbroken.output / "model").iterdir() if path.name != "README.md"
        }
    fill = transformers.pipeline("fill-mask", model=str(folder))
    name = "bert.encoder.layer.0.output.dense.weight"
    assert fill.model.dtype == torch.float32 and len(fill("Pociąg jedzie do <mask>.")) == 5
    assert torch.equal(fill.model.get_parameter(name), load_file(at(unbroken, 4) / "model.safetensors")[name])

    flip_a_bit(at(unfinished, 2) / "model.safetensors")
    for checkpoint, target, message in [
        (at(unfinished, 4), folder, "already exists"),
        (at(unfinished, 2), tmp_path / "out", "is damaged"),
        (at(unfinished, 3), tmp_path / "out", "not a whole checkpoint"),
        (at(unfinished, 4), folder / "config.json" / "out", "Cannot export"),
    ]:
        with pytest.raises(UserError, match=message):
            export_checkpoint(checkpoint, target)
    assert not (tmp_path / "out").exists()


def test_a_changed_corpus_is_refused_with_both_sizes(unfinished, tmp_path):
    (tmp_path / "more.txt").write_text(tiny.SAMPLE.read_text(encoding="utf-8") + "\n\nJeszcze jeden.", encoding="utf-8")
    with pytest.raises(UserError, match=r"the corpus has changed: 60 documents of \S+ characters there, 61 documents"):
        budwood.run(replace(unfinished, corpus=[tmp_path / "more.txt"]))


def test_a_licence_can_be_added_to_a_finished_run(unbroken, tmp_path):
    request = replace(unbroken, output=shutil.copytree(unbroken.output, tmp_path / "run"))
    for overrides in (["license=cc-by-4.0"], []):
        assert "license: cc-by-4.0" in (budwood.run(changed(request, *overrides)) / "README.md").read_text()


def test_a_run_that_never_began_to_train_gives_way_to_another(unbroken, tmp_path, monkeypatch):
    request = replace(unbroken, output=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("budwood.pipeline.run_on_ranks", lambda *_: 1 / 0)
        budwood.run(changed(request, "model.init=random"))
    assert (tmp_path / "checkpoints" / "initial").exists()
    budwood.run(request)
    assert weights(tmp_path) == weights(unbroken.output)
    compute = RunFolder(tmp_path).recorded_compute()
    assert compute["setup"]["seconds"] > 0 < compute["setup"]["cpu_seconds"]
    assert [(entry["after_step"], entry["ranks"], entry["device"][:3]) for entry in compute["hardware"]] == [
        (0, 1, "CPU")
    ]


def test_a_script_writes_sound_checkpoints_over_old_ones_and_sets_damaged_ones_aside(tmp_path):
    def train(**options):
        args = transformers.TrainingArguments(tmp_path, max_steps=2, save_steps=1, use_cpu=True)
        model, data = tiny.source_model("bert", num_hidden_layers=1), budwood.DataSettings(max_length=64, batch_size=4)
        given = {"corpus": [tiny.SAMPLE], "loss": {"mlm": 1.0}, "data": data}
        budwood.build_trainer(Masked, model, tiny.source_tokenizer("bert"), args, **given).train(**options)
        assert [checkpoints.damage(path) for path in checkpoints.whole_checkpoints(tmp_path)] == [None, None]

    class Masked(WeightedLossTrainer):
        def loss_terms(self, model, batch):
            return {"mlm": budwood.masked_lm(model.encode(batch))}

    train()
    train()
    flip_a_bit(tmp_path / "checkpoint-2" / "model.safetensors")
    train(resume_from_checkpoint=True)
    assert (tmp_path / "checkpoint-2-damaged").is_dir()
