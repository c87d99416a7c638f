"""Resolving a run's settings: the recipe's config.yaml, then its variants, then the command line."""

import glob
import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from budwood.checks import check_settings
from budwood.errors import UserError
from budwood.languages import same_language
from budwood.overrides import apply_mapping, apply_overrides, read_yaml, suggestion
from budwood.own_language import settle_evaluation, settle_language
from budwood.recipe import Recipe
from budwood.run_folder import RunFolder
from budwood.settings import DataSettings, Settings, Source

SOURCE_KEYS = {"corpus", "validation"}
LENGTH_KEYS = {"max_steps", "num_train_epochs"}
# A run shortened by --steps still logs and validates at least this many times.
FEWEST = {"logging_steps": 20, "eval_steps": 4}
# What the bundled recipes have chosen since each release.
NEWER_CHOICES: dict[str, dict[tuple[str, str], Any]] = {
    "0.2.0": {
        ("student", "init"): "fitted",
        ("model", "dropout"): 0.0,  # this and the next two are the `fast` variant's
        ("distillation", "kl_positions"): "masked",
        ("distillation", "temperature"): 1.0,
    }
}
NEWER_CHOICES["0.1.0"] = NEWER_CHOICES["0.2.0"] | {
    ("model", "init"): "context",
    ("tokenizer", "word_marks"): "start",
    ("tokenizer", "sample_distinct_characters"): 25_000_000,
    ("data", "split_by_script"): True,
}


@dataclass(frozen=True)
class Request:
    """The arguments of `budwood run`."""

    recipe: str | Path
    variants: Sequence[str] = ()
    corpus: Sequence[str | Path] = ()
    output: str | Path | None = None
    steps: int | None = None
    nproc: int | None = None
    zero: int | None = None
    overrides: Sequence[str] = ()
    start_from: str | Path | None = None  # --from
    push: str | None = None

    def output_folder(self) -> Path:
        return Path(
            self.output or Path("runs") / "-".join([Recipe.find(self.recipe).name, *self.variants])
        ).expanduser()

    def settings(self) -> Settings:
        recipe = Recipe.find(self.recipe)
        path = recipe.folder / "config.yaml"
        settings = apply_mapping(Settings(), _spelled_out(read_yaml(path)), str(path))
        _restore_words(settings)
        terms, written = list(settings.loss), deepcopy(settings)
        variants = recipe.variants() if self.variants else {}
        for name in self.variants:
            if name not in variants:
                raise UserError(f"{recipe.name} has no variant `{name}`. {suggestion(name, list(variants))}")
            changes = _spelled_out(variants[name])
            settings = _one_length(settings, apply_mapping(settings, changes, f"The variant `{name}`"))
        for source in settings.data.corpus + settings.data.validation:
            _anchor(source, recipe.folder)
        if self.corpus:
            settings.data.corpus = [Source(str(path)) for path in self.corpus]
        if self.steps is not None:
            scale_schedule(settings, self.steps)
        settings = _one_length(settings, apply_overrides(settings, [*map(_spelled_out_override, self.overrides)]))
        given = {override.partition("=")[0] for override in self.overrides}
        given |= {"data.corpus"} if self.corpus else set()
        _restore_words(settings)
        self._follow_teacher(settings, given)
        flags = {name: value for name in ("nproc", "zero") if (value := getattr(self, name)) is not None}
        settings.hardware = replace(settings.hardware, **flags)
        if unknown := [term for term in settings.loss if term not in terms]:
            raise UserError(f"{recipe.name} has no term `loss.{unknown[0]}`. {suggestion(unknown[0], terms)}")
        _keep_first_start(settings, RunFolder(self.output_folder()), given)
        check_settings(settings)
        settle_language(settings, written, given, path)
        settle_evaluation(settings, given, shortened=self.steps is not None)
        hand_down_reading(settings.data)
        return settings

    def _follow_teacher(self, settings: Settings, given: set[str]) -> None:
        """A run named as the teacher here brings its language and text, where the recipe's would be another's."""
        if "teacher" not in given or "language" in given:
            return
        taught = RunFolder(Path(settings.teacher or "").expanduser()).recorded_settings()
        if taught and not same_language(taught.language, settings.language):
            settings.language = taught.language
            if not any(key.startswith("data.corpus") for key in given):
                settings.data.corpus = taught.data.corpus
                settings.data.validation = settings.data.validation or taught.data.validation
                given.add("data.corpus")


def _keep_first_start(settings: Settings, folder: RunFolder, given: set[str]) -> None:
    """A run that an earlier release began goes on as it began, so that the same command still resumes it."""
    recorded = folder.recorded_settings()
    if recorded is None or folder.is_blank:
        return
    release = folder.recorded().get("versions", {}).get("budwood")
    for (group, name), newer in NEWER_CHOICES.get(release, {}).items():
        if f"{group}.{name}" not in given and getattr(getattr(settings, group), name) == newer:
            setattr(getattr(settings, group), name, getattr(getattr(recorded, group), name))


def hand_down_reading(data: DataSettings) -> None:
    """A source that does not say how it is read is read as `data` says."""
    for source in data.corpus + data.validation:
        for name in ("text_column", "encoding", "documents"):
            setattr(source, name, getattr(source, name) or getattr(data, name))


def _spelled_out(values: dict[str, Any]) -> dict[str, Any]:
    data = values.get("data")
    for key in SOURCE_KEYS & data.keys() if isinstance(data, dict) else ():
        values["data"][key] = as_sources(values["data"][key])
    return values


def as_sources(value: Any) -> list[Any]:
    """A path, or a list of paths, stands for sources with no options."""
    sources = value if isinstance(value, list) else [value] * (value is not None)
    return [{"path": source} if isinstance(source, str) else source for source in sources]


def _spelled_out_override(override: str) -> str:
    key, _, value = override.partition("=")
    if key not in {f"data.{name}" for name in SOURCE_KEYS} or not value:
        return override
    try:
        sources = yaml.safe_load(value) if value.startswith("[") else [value]
    except yaml.YAMLError:
        return override  # to be refused with the other unreadable values
    return f"{key}={json.dumps(as_sources(sources), ensure_ascii=False, default=str)}"


def _anchor(source: Source, folder: Path) -> None:
    """A relative path in a recipe means a file beside it, if there is one."""
    if not source.on_hub and glob.glob(source.path, root_dir=folder, recursive=True):  # noqa: PTH207
        source.path = str(folder / source.path)


def _restore_words(settings: Settings) -> None:
    """YAML reads a bare `no` as false, but it is also Norwegian's code and a Trainer strategy. Codes have no case."""
    settings.language = "no" if settings.language == "False" else settings.language.lower()
    for key, value in settings.training.items():
        if key.endswith("_strategy") and value is False:
            settings.training[key] = "no"


def _one_length(before: Settings, after: Settings) -> Settings:
    """A length in steps replaces an earlier one in epochs, and the other way round."""
    if after.training.keys() >= LENGTH_KEYS:
        for key in LENGTH_KEYS & before.training.keys():
            del after.training[key]
    return after


def scale_schedule(settings: Settings, steps: int) -> None:
    training = settings.training
    warmup, planned = training.get("warmup_steps", 0), training.get("max_steps")
    # Below 1, TrainingArguments reads it as a share of the run, which scales by itself.
    if isinstance(warmup, int) and isinstance(planned, int) and planned > 0:
        training["warmup_steps"] = round(warmup * steps / planned)
    for key, fewest in FEWEST.items():
        if isinstance(training.get(key), int):
            training[key] = min(training[key], max(1, -(-steps // fewest)))
    training.pop("num_train_epochs", None)
    training["max_steps"] = steps
