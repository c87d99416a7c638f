"""Which checkpoints are whole. Each is written in place, and then sealed with the hashes of its files."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import xxhash
from safetensors import SafetensorError, safe_open

from budwood.console import say
from budwood.errors import UserError
from budwood.settings import Settings
from budwood.store import flush, write_text

SEAL = "complete.json"
PREFIX = "checkpoint-"
WEIGHTS = "model.safetensors"
STATE = "trainer_state.json"
DEFAULT_KEPT = 2


@dataclass(frozen=True)
class Layout:
    """How the optimizer's state is sharded, in a checkpoint that holds Trainer's or DeepSpeed's own files for it."""

    ranks: int
    zero: int


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix(PREFIX))


def saved_step(checkpoint: Path) -> int:
    """Whatever its folder is called."""
    return int(json.loads((checkpoint / STATE).read_bytes())["global_step"])


def whole_checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in _checkpoints(folder) if (path / SEAL).exists()), key=step_of)


def kept(settings: Settings) -> int | None:
    """None keeps them all."""
    return settings.training.get("save_total_limit", DEFAULT_KEPT) or None


def layout_of(checkpoint: Path) -> Layout | None:
    """None for one that resumes on any number of ranks and at any ZeRO stage."""
    saved = _read_seal(checkpoint)
    return Layout(saved["ranks"], saved["zero"]) if "ranks" in saved else None


def seal(checkpoint: Path, layout: Layout | None, interim: bool) -> None:
    """An interim checkpoint is one that the clock or a signal asked for."""
    flush(checkpoint)
    files = {str(path.relative_to(checkpoint)): file_hash(path) for path in checkpoint.rglob("*") if path.is_file()}
    write_text(checkpoint / SEAL, json.dumps({"files": files, "interim": interim} | (asdict(layout) if layout else {})))


def rotate(folder: Path, keep: int | None) -> None:
    """Keep the newest, and `keep` of those that are not interim: a diverged run needs one from well before."""
    whole = whole_checkpoints(folder)
    planned = [checkpoint for checkpoint in whole if not _read_seal(checkpoint).get("interim")]
    wanted = {*(planned[-keep:] if keep else planned), whole[-1]}
    if len(wanted) == 1 and keep != 1:
        wanted.update(whole[-2:])
    for checkpoint in set(whole) - wanted:
        # A link leads to a checkpoint that the user has moved elsewhere, and that stays whole.
        (checkpoint if checkpoint.is_symlink() else checkpoint / SEAL).unlink()
    remove_unsealed(folder)


def remove_unsealed(folder: Path) -> None:
    whole = whole_checkpoints(folder)
    for checkpoint in set(_checkpoints(folder)) - set(whole):
        if not checkpoint.is_symlink():
            shutil.rmtree(checkpoint)
        elif whole and step_of(checkpoint) < step_of(whole[-1]):
            checkpoint.unlink()
        else:
            raise UserError(
                f"{checkpoint} is a link to {checkpoint.readlink()}, where there is no whole checkpoint. "
                "Mount that disk, or delete the link to go on from an earlier step."
            )


def set_aside_damaged(folder: Path) -> None:
    """Rename checkpoints, newest first, until one is sound."""
    for checkpoint in reversed(whole_checkpoints(folder)):
        if not (cause := damage(checkpoint)):
            return
        names = (checkpoint.with_name(f"{checkpoint.name}-damaged{number or ''}") for number in count())
        aside = checkpoint.rename(next(name for name in names if not name.exists()))
        say(f"{checkpoint} is damaged: {cause}. It is now {aside.name}, which you can delete.")


def damage(checkpoint: Path, only: Collection[str] | None = None) -> str | None:
    """What is wrong with a sealed checkpoint's files, or with those named in `only`."""
    saved = _read_seal(checkpoint)
    if not isinstance(saved.get("files"), dict) and saved.keys() != {"ranks", "zero"}:
        return f"{SEAL} cannot be read"
    for name, expected in (saved.get("files") or dict.fromkeys(_unhashed_files(checkpoint))).items():
        if only is None or name in only:
            if not (checkpoint / name).is_file():
                return f"{name} is missing"
            if not _is_sound(checkpoint / name, expected):
                return f"{name} is not as it was written"
    return None


def given(path: Path) -> Path:
    """The checkpoint that a user has named."""
    path = path.expanduser()
    if (path / SEAL).is_file():
        return path
    nearby = [found for folder in (path / "checkpoints", path, path.parent) for found in whole_checkpoints(folder)]
    choices = f"one of: {', '.join(map(str, nearby[-5:]))}" if nearby else f"a folder like RUN/checkpoints/{PREFIX}500"
    raise UserError(f"{path} is not a whole checkpoint. Give {choices}")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _is_sound(path: Path, expected: str | None) -> bool:
    try:
        if expected:
            return file_hash(path) == expected
        # A seal from version 0.1.0 has no hashes, so the files' own formats must tell.
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        else:
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
    except (OSError, ValueError, SafetensorError, zipfile.BadZipFile):
        return False
    return True


def _unhashed_files(checkpoint: Path) -> list[str]:
    names = [WEIGHTS, "config.json", "tokenizer.json", "tokenizer_config.json", STATE, "scheduler.pt"]
    shards = [str(path.relative_to(checkpoint)) for path in checkpoint.glob("global_step*/*.pt")]
    return names + (shards or ["optimizer.pt"])


def _read_seal(checkpoint: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((checkpoint / SEAL).read_bytes()))
    except (ValueError, TypeError):
        return {}


def _checkpoints(folder: Path) -> list[Path]:
    """A copy under another name, such as checkpoint-500-best, is the user's and is left alone."""
    return [path for path in folder.glob(f"{PREFIX}*") if path.name.removeprefix(PREFIX).isdigit()]
