"""How long a run should take, from the speeds in docs/speed.md. Training soon replaces it with a measured time."""

from dataclasses import dataclass

from budwood.console import amount
from budwood.data.sources import size_cap
from budwood.settings import Settings

TOKENS_A_SEQUENCE = 404  # the mean in the HerBERT paper
BYTES_A_TOKEN = 4.5


@dataclass(frozen=True)
class Speed:
    """Tokens a second."""

    cpu_core: int
    h100: int | None  # of a prototype of the same forward pass, not of this code


# By the source or teacher, and the student's layers.
SPEEDS: dict[tuple[str | None, int | str | None], Speed] = {
    ("FacebookAI/xlm-roberta-base", None): Speed(460, 533_000),
    ("FacebookAI/xlm-roberta-large", None): Speed(140, 194_000),
    ("pdelobelle/robbert-v2-dutch-base", "half"): Speed(350, 469_000),
    ("pdelobelle/robbert-v2-dutch-base", 4): Speed(380, None),
}


def forecast(settings: Settings) -> dict[str, str]:
    """A row for the plan, or none for a model or a length that the figures say nothing of."""
    model = (settings.teacher, settings.student.layers) if settings.distils else (settings.model.source, None)
    speed, tokens = SPEEDS.get(model), _tokens(settings)
    if not speed or not tokens:
        return {}
    hours = {"H100-hours": speed.h100, "CPU core-hours": speed.cpu_core}
    costs = " or ".join(f"{_rounded(tokens / rate / 3600)} {unit}" for unit, rate in hours.items() if rate)
    return {
        "cost": f"about {amount(tokens)} tokens: {costs}, extrapolated" + " (H100: from a prototype)" * bool(speed.h100)
    }


def _tokens(settings: Settings) -> float | None:
    data, steps = settings.data, settings.training.get("max_steps")
    if steps is not None:
        return None if settings.distils else steps * data.batch_size * min(TOKENS_A_SEQUENCE, data.max_length)
    if "num_train_epochs" not in settings.training or not all(one.on_hub and one.max_size for one in data.corpus):
        return None
    return settings.training["num_train_epochs"] * sum(size_cap(one) or 0 for one in data.corpus) / BYTES_A_TOKEN


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")
