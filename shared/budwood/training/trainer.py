"""The Trainer that every recipe subclasses."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.optim.lr_scheduler import LambdaLR
from transformers import PrinterCallback, ProgressCallback, TrainerCallback, TrainingArguments

from budwood.data.batches import Steps
from budwood.data.packing import ITEMS, Batch
from budwood.errors import UserError
from budwood.models.packed import Encoded, PackedModel
from budwood.settings import Phase, Settings
from budwood.training.loader import RowLoader
from budwood.training.losses import Measure, Term
from budwood.training.resumable import ResumableTrainer
from budwood.training.schedule import Schedule


class WeightedLossTrainer(ResumableTrainer):
    """Minimises the sum over terms of `settings.loss[name]` times the term's mean. A subclass writes `loss_terms`.

    A mean is over the whole step, so the gradient is the same for any number of micro-batches and ranks.
    `args.gradient_accumulation_steps` is the number of packed rows that a rank gets in a step.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: PackedModel,
        args: TrainingArguments,
        settings: Settings,
        steps: Steps,
        validation: Sequence[Batch] = (),
        teacher: PackedModel | None = None,
        **options: Any,
    ) -> None:
        args.ignore_data_skip = True  # the loader starts at the right step by itself
        args.logging_nan_inf_filter = False
        super().__init__(settings, model=model, args=args, eval_dataset=validation, **options)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.add_callback(_StepHooks(self))
        self.steps, self.schedule = steps, Schedule(settings.phases, args.max_steps)
        # The teacher is no part of the model, so it is never optimised, sharded or saved.
        self.teacher = teacher and teacher.to(args.device).eval().requires_grad_(False)
        self._means: dict[str, Tensor] = {}  # this rank's part of each mean, so far

    def loss_terms(self, model: PackedModel, batch: Batch) -> dict[str, Term]:
        """A Term for each key of `settings.loss`, and any Measures."""
        raise NotImplementedError

    @torch.no_grad()
    def teach(self, batch: Batch) -> Encoded:
        if self.teacher is None:
            raise UserError("This recipe's loss needs a teacher. Set `teacher` to a masked language model.")
        return self.teacher.encode(batch)

    # The loss

    def get_train_dataloader(self) -> RowLoader:
        return RowLoader(self.steps, self.args, lambda: self.state.global_step)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[dict[str, Batch]], dict[str, int]]:
        self._step_started = time.perf_counter()
        rows = list(islice(epoch_iterator, num_batches))
        counts = self._count(rows)
        self.totals["tokens"] += counts["tokens"]
        return [{"batch": row.to(device)} for row in rows], counts

    def compute_loss(self, model: Any, inputs: dict[str, Batch], num_items_in_batch: dict[str, int]) -> Tensor:
        # DDP and DeepSpeed average gradients over ranks, where the parts of a global mean must be added.
        return model(partial(self._weighted_loss, num_items_in_batch), inputs["batch"]) * self.args.world_size

    def _weighted_loss(self, counts: dict[str, int], model: PackedModel, batch: Batch) -> Tensor:
        terms, weights = self.loss_terms(model, batch), self.settings.loss
        weighted = [name for name, term in terms.items() if not isinstance(term, Measure)]
        if set(weighted) != set(weights):
            raise UserError(
                f"The recipe's trainer.py computes the terms {weighted}, but its `loss` settings weigh "
                f"{list(weights)}. Give every term a weight, and no other."
            )
        means = {name: term.total.float() / max(counts[term.over], 1) for name, term in terms.items()}
        # A term of weight 0 stays in the graph, so that every rank has a gradient for every parameter.
        loss = torch.stack([weights[name] * means[name] for name in weighted]).sum()
        named = {f"loss/{name}" if name in weights else name: mean for name, mean in means.items()}
        for name, mean in {"loss": loss, **named}.items():
            self._means[name] = self._means.get(name, 0) + mean.detach()
        return loss

    def _count(self, rows: Sequence[Batch]) -> dict[str, int]:
        local = torch.tensor([sum(row.counts[item] for row in rows) for item in ITEMS], device=self.args.device)
        return dict(zip(ITEMS, self._sum_over_ranks(local), strict=True))

    def _take_means(self) -> dict[str, float]:
        means, self._means = self._means, {}
        return dict(zip(means, self._sum_over_ranks(torch.stack(list(means.values()))), strict=True))

    def _sum_over_ranks(self, values: Tensor) -> list[Any]:
        if self.args.world_size > 1:
            distributed.all_reduce(values)
        return values.tolist()

    # Around each step

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if not self.settings.phases:
            return super().create_scheduler(num_training_steps, optimizer)
        warmup = self.args.get_warmup_steps(num_training_steps)
        self.lr_scheduler = LambdaLR(optimizer or self.optimizer, lambda step: self.schedule.rate_factor(step, warmup))
        return self.lr_scheduler

    def compile_every_phase(self, row: Batch) -> None:
        """Dropout is a constant of a compiled layer. Make each graph now, and not days into the run."""
        phases = [phase for steps, phase in self.schedule.spans() if steps.stop > self.state.global_step]
        rates = dict.fromkeys(map(self._dropout, phases))
        for rate in rates if len(rates) > 1 else ():
            self.model.train().set_dropout(rate)
            loss = self.model(partial(self._weighted_loss, row.counts), row.to(self.args.device))
            # Unlike `backward`, this stores no gradient, so ZeRO and DDP see nothing of it.
            torch.autograd.grad(loss, [one for one in self.model.parameters() if one.requires_grad], allow_unused=True)
        self._means.clear()

    def _dropout(self, phase: Phase) -> float:
        return self.settings.model.dropout if phase.model_dropout else 0.0

    def _use_this_steps_dropout(self) -> None:
        self.model.set_dropout(self._dropout(self.schedule.at(self.state.global_step)[1]))

    def begin_step(self) -> None:
        step = self.state.global_step
        self._use_this_steps_dropout()
        # Dropout then depends on the step alone, and differs between ranks.
        torch.manual_seed(np.random.SeedSequence([self.args.seed, step, self.args.process_index]).generate_state(1)[0])

    def end_step(self) -> None:
        means = self._take_means()
        if not math.isfinite(means["loss"]):
            raise self.diverged("The loss")
        # DeepSpeed skips such a step in silence, and would skip them all. Only fp16's loss scale needs that.
        if self.accelerator.optimizer_step_was_skipped and not self.args.fp16:
            raise self.diverged("The gradient")
        self.unlogged.update({"steps": 1, **means})
        self.totals["seconds"] += time.perf_counter() - self._step_started

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            steps = self.unlogged.pop("steps")
            means = {name: total / steps for name, total in self.unlogged.items()}
            logs = means | logs | means  # Trainer's own mean leaves out the steps before a resume
            self.unlogged.clear()
        super().log(logs | self.totals, start_time)

    @torch.no_grad()
    def evaluate(self, **_: Any) -> dict[str, float]:
        """The means over the validation rows, of which every rank must have equally many."""
        counts = self._count(self.eval_dataset)
        self.model_wrapped.eval()
        self.model.set_dropout(0.0)  # unused here, but another rate would compile the layers again
        for row in self.eval_dataset:
            self.model_wrapped(partial(self._weighted_loss, counts), row.to(self.args.device))
        self._use_this_steps_dropout()
        metrics = {f"eval_{name}": mean for name, mean in self._take_means().items()}
        if not math.isfinite(metrics["eval_loss"]):
            raise self.diverged("The validation loss")
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


class _StepHooks(TrainerCallback):
    def __init__(self, trainer: WeightedLossTrainer) -> None:
        self.trainer = trainer

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.trainer.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.trainer.end_step()
        control.should_log |= control.should_save or control.should_evaluate or control.should_training_stop
