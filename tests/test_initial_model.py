import json

import pytest

import budwood
import tiny
from budwood.distilling import Distilling
from budwood.grafting import Grafting


@pytest.mark.parametrize(
    "recipe, method, origin, change",
    [
        ("herbert_base", Grafting, "model.source", "seed=7"),
        ("robbertje_bort", Distilling, "teacher", "data.max_length=32"),
    ],
)
def test_a_fitted_start_is_shared_only_while_all_that_shapes_it_is_the_same(
    recipe, method, origin, change, tiny_request, tmp_path, monkeypatch
):
    made, make = [], method.initial_model
    monkeypatch.setattr(method, "initial_model", lambda *arguments: made.append(1) or make(*arguments))
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    source = tiny.save_source("roberta", tmp_path / "source")

    def start(name, *overrides):
        model = budwood.run(tiny_request(recipe, tmp_path / name, f"{origin}={source}", *overrides, steps=0))
        return (model / "model.safetensors").read_bytes(), json.loads((model.parent / "compute.json").read_bytes())[
            "setup"
        ]

    first = start("first")
    assert start("again", "training.learning_rate=1e-5") == first and len(made) == 1
    assert start("changed", change)[0] != first[0]
    tiny.save_source("roberta", source, seed=1)
    assert start("retrained")[0] != first[0]
