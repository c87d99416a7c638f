"""Unfinished runs that version 0.1.0 wrote.

The archive has two, `plain` and `zero2`, each stopped after step 2 of 4, with the weights that 0.1.0 ended on, their
source model and their model-written text. COMMAND made them, the second with `--nproc 2`.
"""

import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import budwood
from budwood.errors import UserError
from budwood.export import export_checkpoint
from budwood.report import write_report
from budwood.training import checkpoints

SETTINGS = (
    "model.source=source tokenizer.vocab_size=300 tokenizer.bpe_dropout=0 model.dropout=0 data.max_length=64 "
    "data.batch_size=8 data.validation_sequences=8 training.bf16=false training.use_cpu=true "
    "training.learning_rate=3e-3 training.save_steps=2"
)
COMMAND = budwood.Request("herbert_base", corpus=["text.txt"], output="plain", steps=4, overrides=SETTINGS.split())


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "fixtures" / "released_runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def metrics(name):
    return [json.loads(line) | {"seconds": 0} for line in Path(name, "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name, nproc", [("plain", None), ("zero2", 2)])
def test_the_same_command_finishes_the_run_as_the_release_did(name, nproc):
    theirs = metrics(name)
    model = budwood.run(replace(COMMAND, output=name, nproc=nproc))
    ours = load_file(model / "model.safetensors")
    # Each of the last two steps moves a weight by about 1e-3.
    torch.testing.assert_close(ours, load_file(f"{name}-finished.safetensors"), atol=5e-5, rtol=0)
    for row, expected in zip(metrics(name), theirs, strict=True):
        assert row == pytest.approx(expected, rel=1e-3)
    assert checkpoints.layout_of(Path(name, "checkpoints", "checkpoint-4")) is None
    assert Path(name, "report.html").exists() and "budwood" in (model / "README.md").read_text()


def test_it_exports_and_reports_as_it_is_and_says_which_layout_it_needs():
    model = export_checkpoint("zero2/checkpoints/checkpoint-2", "exported")
    assert (model / "model.safetensors").read_bytes() == Path(
        "zero2/checkpoints/checkpoint-2/model.safetensors"
    ).read_bytes()
    write_report([Path("zero2")])
    assert "herbert_base" in Path("zero2/report.html").read_text()
    with pytest.raises(UserError, match="Pass --nproc 2 --zero 2"):
        budwood.run(replace(COMMAND, output="zero2"))


def test_from_its_checkpoint_takes_the_new_learning_rate():
    overrides = [*COMMAND.overrides, "training.learning_rate=0"]
    model = budwood.run(
        replace(COMMAND, output="new", overrides=overrides, start_from="plain/checkpoints/checkpoint-2")
    )
    assert [row["learning_rate"] for row in metrics("new")[1:]] == [3e-3, pytest.approx(2.25e-3), 0, 0]
    before = load_file("plain/checkpoints/checkpoint-2/model.safetensors")
    torch.testing.assert_close(load_file(model / "model.safetensors"), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["plain", "zero2"])
def test_a_cut_off_file_is_found_without_hashes(name):
    checkpoint = Path(name, "checkpoints", "checkpoint-2")
    assert checkpoints.damage(checkpoint) is None
    for path in [path for path in checkpoint.rglob("*.*") if path.suffix != ".pth"]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        assert path.name in checkpoints.damage(checkpoint)
        path.write_bytes(whole)
    shutil.rmtree(checkpoint / "global_step2") if name == "zero2" else (checkpoint / "optimizer.pt").unlink()
    assert "is missing" in checkpoints.damage(checkpoint)


@pytest.mark.parametrize(
    "variants, old",
    [
        ([], "student.init=teacher"),
        (["fast"], "model.dropout=0.1 distillation.kl_positions=all distillation.temperature=2"),
    ],
)
def test_a_student_that_0_2_0_began_goes_on_as_it_began(tiny_request, variants, old):
    """With the `old` settings, this release writes what 0.2.0 did, but for the version."""
    first = tiny_request("robbertje_distilbert", "small", *old.split(), variants=variants)
    budwood.run(first)
    again, config = tiny_request("robbertje_distilbert", "small", variants=variants), Path("small/config.yaml")
    record = yaml.safe_load(config.read_text())
    config.write_text(yaml.safe_dump(record | {"versions": {"budwood": "0.3.0"}}))
    with pytest.raises(UserError, match="holds a different run"):
        budwood.run(again)
    config.write_text(yaml.safe_dump(record | {"versions": {"budwood": "0.2.0"}}))
    shutil.rmtree("small/model")
    assert budwood.run(again).exists() and again.settings() == first.settings()
    assert replace(again, start_from="elsewhere").settings() == first.settings()

    for name in ("model", "checkpoints"):  # killed before its first checkpoint
        shutil.rmtree(Path("small", name))
    for _ in ("begins again", "is finished"):
        assert budwood.run(again).exists() and again.settings() == first.settings()
