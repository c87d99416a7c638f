"""A run's folder: what is in it, and whether it is this run's."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from budwood.errors import UserError
from budwood.overrides import apply_mapping, read_yaml
from budwood.settings import Settings
from budwood.store import SCRATCH, write_text
from budwood.training.checkpoints import whole_checkpoints

FORMAT_VERSION = 1
LOCK = ".lock"
ORIGIN_FILE = "origin.json"
LIBRARIES = ("budwood", "torch", "transformers", "tokenizers", "datasets", "accelerate", "deepspeed", "sentencex")
# Settings that may change when a run resumes. Where its text lies may too: the fingerprints stand for the text.
HARMLESS = re.compile(
    r"license$|hardware\.|evaluation\.|data\.(corpus|validation|validation_sequences|text_column|encoding|documents)$"
    r"|training\.(log|eval_|save_|dataloader_|ddp_|torch_compile|report_to|run_name|project|disable_tqdm|use_cpu)"
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def compute(self) -> Path:
        return self.path / "compute.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def initial_model(self) -> Path:
        return self.checkpoints / "initial"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def has_trained(self) -> bool:
        return self.model.exists() or self.last_checkpoint() is not None

    @property
    def is_blank(self) -> bool:
        """Whether training never began here, so that another run would lose nothing."""
        return not (self.has_trained or self.metrics.exists())

    def last_checkpoint(self) -> Path | None:
        return next(reversed(whole_checkpoints(self.checkpoints)), None)

    def recorded(self) -> dict[str, Any]:
        return read_yaml(self.config) if self.config.is_file() else {}

    def recorded_settings(self) -> Settings | None:
        saved = self.recorded()
        return self._settings_in(saved) if saved.get("format_version") == FORMAT_VERSION else None

    def _settings_in(self, saved: dict[str, Any]) -> Settings:
        """Through the schema, so that a setting added since then counts as its default."""
        return apply_mapping(Settings(), saved["settings"], str(self.config))

    def check_is_ours(
        self, settings: Settings, fingerprints: dict[str, str] | None = None, sizes: dict[str, str] | None = None
    ) -> None:
        """Refuse a folder that holds anything but this same run, or one that never began to train."""
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give a folder as --output.")
        if not [path for path in self.path.glob("*") if path.name != LOCK and path.suffix != SCRATCH]:
            return
        saved = self.recorded()
        if "format_version" not in saved:
            raise UserError(f"{self.path} has files in it and is not a budwood run. Give a new folder as --output.")
        if saved["format_version"] != FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer budwood. Upgrade, or give a new folder as --output.")
        if not self.is_blank and (differences := self._differences(settings, fingerprints or {}, sizes or {})):
            raise UserError(
                f"{self.path} holds a different run:\n  " + "\n  ".join(differences) + "\n"
                "Give a new folder as --output (OUTPUT= with make), or repeat the first command to resume it."
                + " --from CHECKPOINT takes its progress along."
                * (self.last_checkpoint() is not None)
            )

    def _differences(self, settings: Settings, fingerprints: dict[str, str], sizes: dict[str, str]) -> list[str]:
        saved = self.recorded()
        before, now = flat(asdict(self._settings_in(saved))), flat(asdict(settings))
        # With no checkpoint yet, a failed start can be put right in place.
        free = () if self.has_trained else ("training.",)
        differences = [
            f"{key}: {before.get(key)} there, {now.get(key)} now"
            for key in sorted(before | now)
            if before.get(key) != now.get(key) and not HARMLESS.match(key) and not key.startswith(free)
        ]
        for name, value in fingerprints.items():
            if (old := saved["fingerprints"].get(name, "")) != value:
                size = saved.get("sizes", {}).get(name)
                there, here = (size, sizes[name]) if size and size != sizes[name] else (f"hash {old[:12]}", value[:12])
                differences.append(f"the {name} has changed: {there} there, {here} now")
        return differences

    def record(
        self,
        recipe: str,
        settings: Settings,
        fingerprints: dict[str, str],
        sizes: dict[str, str],
        continued_from: dict[str, Any] | None = None,
    ) -> None:
        """Write config.yaml. Only harmless settings can differ once the run has trained."""
        saved = self.recorded()
        if self.model.exists():
            record = (
                saved | {"settings": saved["settings"] | {"license": settings.license}} if settings.license else saved
            )
        elif self.has_trained:
            record = saved | {"settings": asdict(settings)}
        else:
            if saved and self._differences(settings, fingerprints, sizes):
                self._discard_preparation()
            record = {
                "format_version": FORMAT_VERSION,
                "recipe": recipe,
                "settings": asdict(settings),
                "fingerprints": fingerprints,
                "sizes": sizes,
                # The release that began a run tells which of its recipe's choices it keeps.
                "versions": _versions() if self.is_blank else saved.get("versions", {}),
            } | ({"continued_from": continued_from} if continued_from else {})
        if record != saved:
            write_text(self.config, yaml.safe_dump(record, sort_keys=False, allow_unicode=True))

    def _discard_preparation(self) -> None:
        if self.initial_model.exists():
            self.initial_model.rename(self.initial_model.with_suffix(SCRATCH))  # so that no half of it can remain
        (self.path / ORIGIN_FILE).unlink(missing_ok=True)
        self.remove_scratch()

    def remove_scratch(self) -> None:
        """What killed writers have left. Call it under the lock."""
        for pattern in (f"*{SCRATCH}", f"checkpoints/*{SCRATCH}", f"model/*{SCRATCH}", f"evaluation/**/*{SCRATCH}"):
            for path in list(self.path.glob(pattern)) if self.config.exists() else ():
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def recorded_compute(self) -> dict[str, Any]:
        return json.loads(self.compute.read_bytes()) if self.compute.is_file() else {}

    def record_setup(self, seconds: float, cpu_seconds: float) -> None:
        self._record_compute({"setup": {"seconds": round(seconds, 3), "cpu_seconds": round(cpu_seconds, 3)}})

    def record_hardware(self, after_step: int, facts: dict[str, Any]) -> None:
        """What the steps after `after_step` run on."""
        entries = [entry for entry in self.recorded_compute().get("hardware", []) if entry["after_step"] < after_step]
        if not entries or entries[-1] | facts != entries[-1]:
            entries.append({"after_step": after_step, **facts})
        self._record_compute({"hardware": entries})

    def _record_compute(self, changes: dict[str, Any]) -> None:
        write_text(self.compute, json.dumps(self.recorded_compute() | changes, indent=2) + "\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The lock goes with the process, so a killed run leaves none behind."""
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another run is using {self.path}. Wait for it, or give another --output.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Give another --output.") from None
        try:
            yield
        finally:
            lock.release()


def flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in values.items():
        result |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return result


def _versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
