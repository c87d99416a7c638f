"""Whole runs with tiny models, from Python."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file

import budwood
import tiny
from budwood.data.batches import Sequences
from budwood.errors import TrainingError, UserError
from budwood.models.packed import PackedModel
from budwood.recipe import Recipe
from budwood.run_folder import RunFolder


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def missing(auto_class, folder):
    return set(auto_class.from_pretrained(folder, output_loading_info=True)[1]["missing_keys"])


@pytest.fixture(scope="module")
def grafted(tiny_request, tmp_path_factory):
    overrides = "training.learning_rate=3e-3", "training.bf16=true", "model.init=mean", "data.validation_sequences=32"
    request = tiny_request("herbert_base", tmp_path_factory.mktemp("grafted"), *overrides, steps=20)
    budwood.run(request)
    return request


def test_a_run_learns_and_logs_each_term(grafted):
    rows = metrics(grafted.output)
    assert [row["step"] for row in rows] == list(range(21))
    assert rows[-1]["eval_loss/mlm"] < rows[0]["eval_loss/mlm"] - 0.2
    assert 0 <= rows[-1]["eval_sso_accuracy"] <= 1
    for before, row in pairwise(rows):
        assert row["loss"] == pytest.approx(row["loss/mlm"] + 0.1 * row["loss/sso"], rel=1e-4)
        assert row["learning_rate"] == pytest.approx(3e-3 * (1 - before["step"] / 20))
        assert 0 < row["tokens"] - before["tokens"] <= 8 * 64 and row["seconds"] > before["seconds"]


def test_the_model_is_stock_float32_with_no_local_path(grafted, tmp_path_factory):
    model = grafted.output / "model"
    assert missing(transformers.AutoModelForMaskedLM, model) == set()
    assert missing(transformers.AutoModelForSequenceClassification, model) == {"classifier.weight", "classifier.bias"}
    assert {weight.dtype for weight in load_file(model / "model.safetensors").values()} == {torch.float32}
    assert len(transformers.pipeline("fill-mask", model=str(model))("Pociąg jedzie do <mask>.")) == 5
    assert not any(str(tmp_path_factory.getbasetemp()).encode() in data for data in contents(model).values())
    assert "budwood" not in (model / "config.json").read_text()
    record = yaml.safe_load((grafted.output / "config.yaml").read_text())
    assert record["format_version"] == 1 and record["versions"]["torch"] == torch.__version__


def test_a_finished_run_is_left_alone_and_a_different_one_refused(grafted, tmp_path):
    before = contents(grafted.output)
    budwood.run(replace(grafted, overrides=[*grafted.overrides, "training.logging_steps=7"]))
    with pytest.raises(UserError, match=r"loss\.sso: 0\.1 there, 1\.0 now"):
        budwood.run(replace(grafted, overrides=[*grafted.overrides, "loss.sso=1"]))
    (tmp_path / "other.txt").write_text("\n".join(tiny.LINES[:50]), encoding="utf-8")
    with pytest.raises(UserError, match="the corpus has changed"):
        budwood.run(replace(grafted, corpus=[tmp_path / "other.txt"]))
    with pytest.raises(UserError, match="is not a budwood run"):
        budwood.run(replace(grafted, output=tmp_path))
    with RunFolder(grafted.output).locked(), pytest.raises(UserError, match="Another run"):
        budwood.run(grafted)
    assert contents(grafted.output) == before


def test_zero_steps_write_the_initial_model_with_the_papers_token_types(tiny_request, sources, tmp_path):
    model = budwood.run(tiny_request("herbert_base", tmp_path, f"model.token_types_from={sources['bert']}", steps=0))
    ours, name = load_file(model / "model.safetensors"), "encoder.layer.1.output.dense.weight"
    assert torch.equal(ours[f"bert.{name}"], load_file(sources["xlm-roberta"] / "model.safetensors")[f"roberta.{name}"])
    types = "bert.embeddings.token_type_embeddings.weight"
    assert torch.equal(ours[types], load_file(sources["bert"] / "model.safetensors")[types])


def test_an_existing_tokenizer_is_used_and_saved_with_token_types(tiny_request, sources, tmp_path):
    model = budwood.run(tiny_request("herbert_base", tmp_path, f"tokenizer.path={sources['roberta']}"))
    saved, given = transformers.AutoTokenizer.from_pretrained(model), tiny.source_tokenizer("roberta")
    assert saved(tiny.LINES[0])["input_ids"] == given(tiny.LINES[0])["input_ids"]
    assert saved("a", "b")["token_type_ids"] == [0, 0, 0, 1, 1]


@pytest.fixture
def seen(monkeypatch):
    """The texts, BPE-dropout and model dropout of each training step."""
    steps, examples, encode = [], Sequences.examples, PackedModel.encode

    def record_texts(self, places):
        found = examples(self, places)
        if self.seed:  # validation's is 0
            steps.append({"texts": found[0], "bpe": self.collator.encoder.backend.model.dropout})
        return found

    def record_dropout(self, batch):
        if self.training and torch.is_grad_enabled():
            steps[-1]["model"] = {module.p for module in self.modules() if isinstance(module, torch.nn.Dropout)}
        return encode(self, batch)

    monkeypatch.setattr(Sequences, "examples", record_texts)
    monkeypatch.setattr(PackedModel, "encode", record_dropout)
    return steps


@pytest.mark.parametrize("bpe_dropout", [0, 0.1])
def test_a_run_resumed_in_its_second_epoch_equals_an_unbroken_one(tiny_request, tmp_path, seen, bpe_dropout):
    overrides = f"tokenizer.bpe_dropout={bpe_dropout}", "data.batch_size=100", "training.save_steps=1"
    overrides += "hardware.micro_batch_tokens=6400", "training.save_total_limit=5"
    request = tiny_request("herbert_large", tmp_path / "unbroken", *overrides, steps=9)
    budwood.run(request)
    assert [bool(step["bpe"]) for step in seen] == [bool(bpe_dropout)] * 6 + [False] * 3
    assert [step["model"] for step in seen] == [{0.1}] * 6 + [{0.0}] * 3
    assert json.loads((request.output / "model" / "config.json").read_text())["hidden_dropout_prob"] == 0.1
    assert sorted(path.name for path in (request.output / "checkpoints").iterdir()) == [
        f"checkpoint-{n}" for n in range(5, 10)
    ]

    # As a kill while saving step 6 would leave it, but with more metrics and half-written checkpoints.
    resumed = shutil.copytree(request.output, tmp_path / "resumed", ignore=shutil.ignore_patterns("model"))
    for step in range(6, 10):
        (resumed / "checkpoints" / f"checkpoint-{step}" / "complete.json").unlink()
        (resumed / "checkpoints" / f"checkpoint-{step}" / "optimizer.safetensors").write_bytes(b"half")
    budwood.run(replace(request, output=resumed))
    assert seen[9:] == seen[5:9]
    compared = ["step", "learning_rate"] + ([] if bpe_dropout else ["loss", "tokens", "eval_loss"])
    for ours, theirs in zip(metrics(resumed), metrics(request.output), strict=True):
        assert [ours.get(key) for key in compared] == [theirs.get(key) for key in compared]
    if not bpe_dropout:
        assert len({(run / "model" / "model.safetensors").read_bytes() for run in (resumed, request.output)}) == 1


def test_sso_weight_zero_keeps_the_inputs(tiny_request, tmp_path, seen):
    for weight in (0, 1):
        budwood.run(tiny_request("herbert_base", tmp_path / str(weight), f"loss.sso={weight}"))
    assert seen[:2] == seen[2:]
    assert metrics(tmp_path / "0")[1]["loss"] == pytest.approx(metrics(tmp_path / "0")[1]["loss/mlm"])


def test_data_workers_change_nothing(tiny_request, tmp_path):
    models = [
        budwood.run(tiny_request("robbertje_bort", tmp_path / str(n), f"training.dataloader_num_workers={n}", steps=3))
        for n in (0, 2)
    ]
    assert len({(model / "model.safetensors").read_bytes() for model in models}) == 1


def test_a_copied_recipe_can_add_a_term(tiny_request, tmp_path):
    recipe = shutil.copytree(Recipe.find("herbert_base").folder, tmp_path / "herbert_mine")
    trainer, config = recipe / "trainer.py", recipe / "config.yaml"
    term = '{"size": Term(output.hidden.float().square().mean(dim=1).sum(), "tokens"), "mlm":'
    trainer.write_text(trainer.read_text().replace('{"mlm":', term))
    with pytest.raises(UserError, match="Give every term a weight"):
        budwood.run(tiny_request(recipe, tmp_path / "unweighted"))
    config.write_text(config.read_text().replace("  sso: 0.1", "  sso: 0.1\n  size: 0.5"))
    budwood.run(tiny_request(recipe, tmp_path / "run"))
    row = metrics(tmp_path / "run")[-1]
    assert row["loss"] == pytest.approx(row["loss/mlm"] + 0.1 * row["loss/sso"] + 0.5 * row["loss/size"])


def test_a_diverged_run_stops_without_a_model(tiny_request, tmp_path):
    with pytest.raises(TrainingError, match=r"at step \d"):
        budwood.run(
            tiny_request("herbert_base", tmp_path, "training.learning_rate=1e30", "training.save_steps=1", steps=6)
        )
    assert not (tmp_path / "model").exists()
    for weights in tmp_path.glob("checkpoints/*/model.safetensors"):
        assert all(weight.isfinite().all() for weight in load_file(weights).values())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_any_family_can_teach(tiny_request, sources, tmp_path, family):
    overrides = f"teacher={sources[family]}", "student.init=random", "training.learning_rate=1e-2"
    model = budwood.run(tiny_request("robbertje_distilbert", tmp_path, *overrides, steps=6))
    first, last = metrics(tmp_path)[0], metrics(tmp_path)[-1]
    assert last["eval_loss/kl"] < first["eval_loss/kl"]
    assert last["eval_teacher_mlm"] == first["eval_teacher_mlm"] and 0 <= last["eval_agreement"] <= 1
    assert last["loss"] == pytest.approx(5 * last["loss/kl"] + 2 * last["loss/mlm"] + last["loss/cosine"], rel=1e-4)
    assert transformers.AutoConfig.from_pretrained(model).model_type == family
    assert missing(transformers.AutoModelForMaskedLM, model) == set()


def test_a_teachers_run_brings_its_language_and_text_unless_others_are_given(grafted):
    def resolved(*overrides, corpus=()):
        request = budwood.Request("robbertje_bort", corpus=corpus, overrides=[f"teacher={grafted.output}", *overrides])
        settings = request.settings()
        return settings.language, settings.data.corpus[0].path, settings.evaluation.suite

    assert resolved() == ("pl", str(tiny.SAMPLE), None)
    assert resolved(corpus=["mine.txt"]) == ("pl", "mine.txt", None)
    assert resolved("language=nl") == ("nl", "hf:HuggingFaceFW/fineweb-2:nld_Latn", "dutch")


def test_a_run_folder_can_teach_and_the_run_reports_both_models(tiny_request, grafted, tmp_path, capsys):
    lines, tmp_path = tmp_path / "lines.txt", tmp_path / "run"
    lines.write_text(tiny.SAMPLE.read_text(encoding="utf-8").replace(". ", ".\n"), encoding="utf-8")
    model = budwood.run(tiny_request("robbertje_distilbert", tmp_path, f"teacher={grafted.output}", corpus=lines))
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (model, grafted.output / "model"))
    assert torch.equal(ours["bert.pooler.dense.weight"], theirs["bert.pooler.dense.weight"])
    assert set(ours) == {name for name in theirs if "layer.1" not in name and "sso" not in name}
    comparison = json.loads((tmp_path / "comparison.json").read_text())
    for role, folder in (("student", model), ("teacher", grafted.output / "model")):
        parameters = transformers.AutoModelForMaskedLM.from_pretrained(folder).num_parameters()
        assert comparison[role]["parameters"] == parameters
        assert comparison[role]["bytes_on_disk"] == (folder / "model.safetensors").stat().st_size
    assert f"{parameters:,}" in capsys.readouterr().out
    before, after = json.loads((tmp_path / "lengths.json").read_text()).values()
    assert sum(after) < sum(before)
    assert sum(n * count for n, count in enumerate(after)) == sum(n * count for n, count in enumerate(before))
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def unusable(tmp_path_factory, sources):
    root = tmp_path_factory.mktemp("unusable")
    transformers.DistilBertConfig().save_pretrained(root / "distilbert")
    tiny.source_model("roberta").roberta.save_pretrained(root / "headless")
    tiny.source_tokenizer("roberta").save_pretrained(root / "headless")
    tiny.source_model("roberta").save_pretrained(root / "untokenized")
    tiny.source_model("roberta", tie_word_embeddings=False).save_pretrained(root / "untied")
    (root / "one.txt").write_text(tiny.LINES[0], encoding="utf-8")
    (root / "sentences.txt").write_text("\n".join(f"Zdanie numer {number}." for number in range(50)))
    return root


@pytest.mark.parametrize(
    "recipe, override, message",
    [
        ("herbert_base", "data.max_length=65", "past the 64 positions"),
        ("herbert_base", "model.source={}/distilbert", "is a `distilbert` model"),
        ("herbert_base", "model.source={}/absent", "no model folder"),
        ("herbert_base", "model.source={}/untokenized", "no tokenizer files"),
        ("herbert_base", "model.source={}/untied", "untied"),
        ("herbert_base", "data.corpus.0.path={}/absent.txt", "absent.txt"),
        ("herbert_base", "data.corpus.0.path={}/one.txt", "No document is left"),
        ("herbert_base", "data.corpus.0.path={}/sentences.txt", "SSO needs"),
        ("robbertje_bort", "teacher={}/headless", "does not have an MLM head"),
        ("robbertje_bort", "data.min_line_characters=9999", "no line long enough"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_run_behind(
    tiny_request, unusable, tmp_path, recipe, override, message
):
    with pytest.raises(UserError, match=message):
        budwood.run(tiny_request(recipe, tmp_path, override.format(unusable)))
    assert contents(tmp_path) == {}


def test_a_run_ends_with_its_evaluation_whose_data_is_checked_first(tiny_request, tmp_path, capsys, monkeypatch):
    def request(data):
        scored = "evaluation.suite=null", "evaluation.tasks=[pppl]", f"evaluation.data={data}", "evaluation.max_rows=3"
        return tiny_request("herbert_base", tmp_path, *scored)

    with pytest.raises(UserError, match=r"absent\.txt"):
        budwood.run(request("absent.txt"))
    assert contents(tmp_path) == {}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("budwood.pipeline.evaluate_run", lambda *_: 1 / 0)
        budwood.run(request(tiny.SAMPLE))
    model = contents(tmp_path / "model")
    assert model and "The model is safe" in capsys.readouterr().err
    budwood.run(request(tiny.SAMPLE))
    assert json.loads((tmp_path / "evaluation" / "pppl.json").read_text())["task"] == "pppl"
    card, scored = tmp_path / "model" / "README.md", contents(tmp_path / "model")
    assert b"pppl" in scored.pop(card) and b"pppl" not in model.pop(card)
    assert scored == model and "pppl" in (tmp_path / "report.html").read_text()


def test_a_failed_start_can_be_put_right_and_saving_can_change_on_resume(tiny_request, tmp_path):
    with pytest.raises(TrainingError):
        budwood.run(tiny_request("herbert_base", tmp_path, "training.learning_rate=1e30", steps=4))
    budwood.run(tiny_request("herbert_base", tmp_path, "training.save_steps=2", steps=4))
    shutil.rmtree(tmp_path / "model")
    shutil.rmtree(tmp_path / "checkpoints" / "checkpoint-4")
    budwood.run(tiny_request("herbert_base", tmp_path, "training.save_steps=1", steps=4))
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["checkpoint-3", "checkpoint-4"]
