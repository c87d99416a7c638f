"""Real weights and real text: `make test-real`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import budwood
import reference
from budwood.data.corpus import prepare_corpus
from budwood.data.encoder import Encoder
from budwood.data.packing import Collator, Example
from budwood.models.loading import load_masked_lm, load_tokenizer
from budwood.settings import Source

pytestmark = pytest.mark.real

XLM_R = "FacebookAI/xlm-roberta-base"
WITHOUT_BUDWOOD = """
import json, sys
sys.modules["budwood"] = None
from transformers import AutoModelForSequenceClassification, pipeline
_, report = AutoModelForSequenceClassification.from_pretrained(sys.argv[1], output_loading_info=True)
guesses = pipeline("fill-mask", model=sys.argv[1])(sys.argv[2])
print(json.dumps([sorted(report["missing_keys"]), [guess["token_str"].strip() for guess in guesses]]))
"""


def corpus(language, split):
    return Path(os.environ["BUDWOOD_DATA"]) / "corpora" / language / f"{split}.jsonl.gz"


def documents(language, split):
    return list(prepare_corpus(Source(str(corpus(language, split)))).documents["text"])


def short_run(recipe, language, output, *overrides):
    small = ["data.max_length=128", "data.batch_size=8", "data.validation_sequences=24", "training.eval_steps=99"]
    small += [f"language={language}", f"data.validation={corpus(language, 'test')}", *overrides]
    budwood.run(budwood.Request(recipe, corpus=[corpus(language, "train")], output=output, steps=8, overrides=small))
    rows = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return rows[0], rows[-1]


def load_without_budwood(folder, text):
    return json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_BUDWOOD, folder, text]))


@pytest.fixture(scope="module")
def polish():
    texts = documents("pl", "train")
    return texts, budwood.train_tokenizer(lambda: texts, 50_000)


@torch.no_grad()
def test_transfer_from_xlm_r_keeps_its_hidden_states_and_beats_the_mean(polish):
    texts, tokenizer = polish
    source, old = load_masked_lm(XLM_R), load_tokenizer(XLM_R)
    held_out = [Example((" ".join(text.split()[:120]),)) for text in documents("pl", "test")[::7]]
    batch = Collator(Encoder(tokenizer), 160)(held_out, [np.random.default_rng(0)] * len(held_out))
    sentence = "Polska jest bardzo ważnym krajem, który leży w Europie."
    shared = " ".join(
        word for word in sentence.split() if len(old.tokenize(word)) == len(tokenizer.tokenize(word)) == 1
    )
    assert len(shared.split()) >= 5
    losses = {}
    for method in ("mean", "context"):
        model = budwood.transfer_vocabulary(source, old, tokenizer, texts, method)
        ours = model.bert(**tokenizer(shared, return_tensors="pt")).last_hidden_state
        torch.testing.assert_close(ours, source.roberta(**old(shared, return_tensors="pt")).last_hidden_state)
        losses[method] = model(**reference.pad(batch, tokenizer.pad_token_id)).loss.item()
    print(f"MLM loss before training: {losses}")
    assert losses["context"] < 4.75 and losses["context"] + 1 < losses["mean"] < 7, losses


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-bert/bert-base-multilingual-cased"])
@torch.no_grad()
def test_byte_level_and_wordpiece_sources_still_fill_masks(name):
    texts = documents("en", "train")
    tokenizer = budwood.train_tokenizer(lambda: texts, 16_000)
    model = budwood.transfer_vocabulary(load_masked_lm(name), load_tokenizer(name), tokenizer, texts, "mean")
    inputs = tokenizer("He is the President of the United <mask>, and he lives in Washington.", return_tensors="pt")
    logits = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
    assert tokenizer.convert_ids_to_tokens(logits.argmax(-1)) == ["▁States"]


def test_a_dutch_model_is_grafted_and_then_distilled(tmp_path):
    first, last = short_run(
        "herbert_base", "nl", tmp_path / "base", "tokenizer.vocab_size=16000", "training.learning_rate=3e-5"
    )
    assert last["eval_loss/mlm"] < first["eval_loss/mlm"] < 6.2
    missing, guesses = load_without_budwood(tmp_path / "base" / "model", "Amsterdam is de hoofdstad <mask> Nederland.")
    assert missing == ["classifier.bias", "classifier.weight"] and guesses[0] == "van"
    copied = f"teacher={tmp_path / 'base'}", "student.init=teacher"
    first, last = short_run("robbertje_bort", "nl", tmp_path / "small", *copied)
    assert last["eval_loss/kl"] < first["eval_loss/kl"]
    assert last["eval_teacher_mlm"] < last["eval_loss/mlm"]


def test_roberta_is_distilled(tmp_path):
    overrides = "teacher=FacebookAI/roberta-base", "training.learning_rate=5e-6"
    first, last = short_run("robbertje_distilbert", "en", tmp_path, *overrides)
    assert max(first["eval_loss/kl"], last["eval_loss/kl"]) < 2 and last["eval_teacher_mlm"] < 3  # copied layers: 5.8
    assert len(load_without_budwood(tmp_path / "model", "The capital of France is <mask>.")[1]) == 5
    # distilroberta-base has the same shape.
    assert json.loads((tmp_path / "comparison.json").read_text())["student"]["parameters"] == 82_170_201
