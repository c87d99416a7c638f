"""Predictions become a task's result, and results become a table, files and a leaderboard submission."""

import json
import statistics
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from scipy import stats

from budwood import store
from budwood.evaluation.jobs import Job, Predictions
from budwood.evaluation.labels import positive_class
from budwood.evaluation.metrics import METRICS

SIGNIFICANCE = 0.01  # the HerBERT paper's

Result = dict[str, Any]


def summarise(jobs: Sequence[Job], predictions: Sequence[Predictions]) -> Result:
    """One model's seeds on one task. It holds no local path but the model's name as given."""
    data = jobs[0].data
    task, outputs = data.task, [found["scored"] for found in predictions]
    metric = METRICS[task.metric](positive_class(task))
    gold = [example.texts[0] if task.kind == "perplexity" else example.label for example in data.scored]
    scores = [metric.compute(predictions=output, references=gold) for output in outputs]
    bounds = [metric.intervals(output, gold) for output in outputs]
    by_metric = {name: [score[name] for score in scores] for name in scores[0]}
    return {
        "task": task.name,
        "model": jobs[0].model,
        "kind": task.kind,
        "data": task.data if task.on_hub else Path(task.data or "").name,
        "split": data.split,
        "metrics": {name: statistics.median(values) for name, values in by_metric.items()},
        "spread": {name: _spread(values) for name, values in by_metric.items()},
        "interval": {
            name: [statistics.median(seed[name][end] for seed in bounds) for end in (0, 1)] for name in by_metric
        },
        "seeds": [{"seed": job.seed, "metrics": score} for job, score in zip(jobs, scores, strict=True)],
        "items": sum(len(output) if isinstance(output, list) else 1 for output in outputs[0]),
        "rows": {"train": len(data.train), "scored": len(data.scored)},
        "settings": asdict(jobs[0].settings),
        "notes": data.notes + _collapses(jobs, outputs, gold),
    }


def _collapses(jobs: Sequence[Job], outputs: Sequence[Sequence[Any]], gold: Sequence[Any]) -> list[str]:
    """A model that gives one answer to everything scores that answer's share, which can pass for a result."""

    def constant(answers: Sequence[Any]) -> bool:
        return all(answer == answers[0] for answer in answers)

    count = sum(map(constant, outputs))
    if not count or constant(gold) or not jobs[0].data.task.trains:
        return []
    return [
        f"{Path(jobs[0].model).name} gave every row the same answer in {count} of {len(jobs)} fine-tunings. "
        "Try more rows or epochs, or a lower learning rate."
    ]


def seed_scores(result: Result, metric: str | None = None) -> list[float]:
    """Each seed's score, by default on the task's first metric."""
    return [seed["metrics"][metric or next(iter(result["metrics"]))] for seed in result["seeds"]]


def average_scores(results: Sequence[Result]) -> list[float]:
    """For each seed, the mean over one model's fine-tuned tasks: for the `klej` suite, the KLEJ score."""
    return [statistics.fmean(seed) for seed in zip(*map(seed_scores, filter(_fine_tuned, results)), strict=True)]


def welch(first: Sequence[float], second: Sequence[float]) -> float | None:
    """The two-sided p-value of Welch's t-test, or None where there is no variance to judge by."""
    if min(len(first), len(second)) < 2 or len(set(first)) == len(set(second)) == 1:
        return None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # one side may be constant
        return float(stats.ttest_ind(first, second, equal_var=False).pvalue)


def format_table(results: Sequence[Result]) -> str:
    """A Markdown table with a column for each model, and the notes under it."""
    models = list(dict.fromkeys(result["model"] for result in results))
    rows = [["task", "split", "items", "metric", *models]]
    for task in dict.fromkeys(result["task"] for result in results):
        row = [result for result in results if result["task"] == task]
        for name in row[0]["metrics"]:
            cells = _cells([seed_scores(result, name) for result in row], [result["interval"][name] for result in row])
            rows.append([task, row[0]["split"], f"{row[0]['items']:,}", name, *cells])
    if sum(map(_fine_tuned, results)) > len(models):
        averages = [average_scores([result for result in results if result["model"] == model]) for model in models]
        rows.append(["average", "", "", "", *_cells(averages, [None] * len(models))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    legend = "Median ± standard deviation over seeds [95% interval over the scored rows]."
    if len(models) > 1:
        legend += f" p: Welch's t-test against the first model; * marks p < {SIGNIFICANCE}."
    notes = dict.fromkeys(f"{result['task']}: {note}" for result in results for note in result["notes"])
    return "\n".join([*lines, "", legend, *notes])


def save_result(result: Result, folder: Path, replace: bool) -> bool:
    """Whether it was saved. A local model is named without its path, as these files go into cards and reports."""
    path = folder / f"{result['task']}.json"
    if not replace and path.exists():
        try:
            saved = json.loads(path.read_bytes())
            same = all(saved[key] == result[key] for key in ("data", "split", "rows", "settings"))
            if not same or len(saved["seeds"]) > len(result["seeds"]):
                return False
        except (OSError, ValueError, KeyError, TypeError):  # it is not a result, so it is not ours to replace
            return False
    model = Path(result["model"]).expanduser()
    portable = result | ({"model": model.resolve().name} if model.exists() else {})
    store.write_text(path, json.dumps(portable, indent=2, ensure_ascii=False) + "\n")
    return True


def save_submission(files: dict[str, list[Any]], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_suffix(".partial")
    scratch.unlink(missing_ok=True)  # a link would be written through
    with store.writing(path), zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, labels in files.items():
            archive.writestr(Path(name).name, "".join(f"{label}\n" for label in ["target", *labels]))
    scratch.replace(path)


def _fine_tuned(result: Result) -> bool:
    return result["rows"]["train"] > 0


def _spread(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _cells(scores: Sequence[Sequence[float]], intervals: Sequence[Sequence[float] | None]) -> list[str]:
    cells: list[str] = []
    for values, interval in zip(scores, intervals, strict=True):
        cell = _figure(statistics.median(values))
        if (spread := _spread(values)) is not None:
            cell += f" ± {_figure(spread)}"
        if interval:
            cell += f" [{_figure(interval[0])}, {_figure(interval[1])}]"
        if cells and (p := welch(scores[0], values)) is not None:
            cell += f" p={p:.2g}{'*' * (p < SIGNIFICANCE)}"
        cells.append(cell)
    return cells


def _figure(value: float) -> str:
    return f"{value:.2f}" if value < 1e6 else f"{value:.2e}"
