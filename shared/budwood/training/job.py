"""One rank's share of a prepared run: load, size the rows, check the kernels, train."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import distributed
from transformers import PreTrainedConfig, TrainerCallback

from budwood import ranks
from budwood.console import say
from budwood.data.batches import Sequences, Steps
from budwood.data.packing import Batch
from budwood.errors import TrainingError
from budwood.hardware import describe_device
from budwood.models.attention import flash_is_available
from budwood.models.loading import load_masked_lm, load_tokenizer
from budwood.models.packed import PackedModel
from budwood.recipe import Recipe
from budwood.run_folder import RunFolder
from budwood.settings import Settings
from budwood.trackers import tracking
from budwood.training import checkpoints
from budwood.training.arguments import training_arguments
from budwood.training.equality import Reference
from budwood.training.memory import row_tokens
from budwood.training.placement import Placement
from budwood.training.reporting import Reporter, rewind_metrics
from budwood.training.trainer import WeightedLossTrainer

CHECKED_SEQUENCES = 4
FEWEST_VALIDATION_SEQUENCES = 64


@dataclass(frozen=True)
class Job:
    """It holds paths and memory-mapped data only, so it is cheap to send to other processes."""

    recipe: Recipe
    settings: Settings
    placement: Placement
    folder: RunFolder
    steps: Steps
    total_steps: int
    validation: Sequences
    fingerprints: dict[str, str] = field(default_factory=dict)

    def __call__(self) -> None:
        try:
            # DeepSpeed prints to standard output.
            with redirect_stdout(sys.stderr), tracking(self.folder):
                self.build_trainer().train(resume_from_checkpoint=self._checkpoint())
        except torch.OutOfMemoryError:
            raise TrainingError(
                "The GPU ran out of memory. Repeat the command with hardware.micro_batch_tokens set to half the "
                "figure shown above: the run resumes, and its batches stay the same."
            ) from None
        except RuntimeError as error:
            if not str(error).startswith("DataLoader worker"):
                raise
            raise TrainingError(
                f"{str(error).strip()}\nRepeat the command to resume. If memory ran out, lower "
                "training.dataloader_num_workers."
            ) from None

    def build_trainer(self) -> WeightedLossTrainer:
        settings, placement = self.settings, self.placement
        device = (
            torch.device("cuda", torch.cuda.current_device()) if placement.device == "cuda" else torch.device("cpu")
        )
        checkpoint = self._checkpoint()
        start = checkpoint or self.folder.initial_model
        # Every model is loaded before TrainingArguments exists, after which ZeRO-3 would shard it while it loads.
        model = PackedModel.load(start)
        teacher = PackedModel(load_masked_lm(settings.teacher).to(placement.dtype)) if settings.teacher else None
        capacity = self._row_tokens(model.config, teacher and teacher.config, device)
        rows = self.steps.rows_per_rank(placement.ranks, capacity)
        say(f"Each process trains on {rows} micro-batch{'es' * (rows > 1)} a step, of at most {capacity:,} tokens.")
        sample = self.validation.row(self.validation.deal(range(CHECKED_SEQUENCES), 1)[0])
        reference = Reference.compute(model.stock, sample, device)
        if placement.device == "cpu" and not placement.compile:
            model.use_cpu_layers()
        for packed in filter(None, (model, teacher)):
            packed.use_flash_attention(self._flash(packed.config, device))
            if placement.compile:
                options = {name: settings.training.get(f"torch_compile_{name}") for name in ("backend", "mode")}
                packed.compile_layers(**{name: value for name, value in options.items() if value})
        args = training_arguments(settings, placement, self.folder.checkpoints, self.total_steps, rows)
        args.eval_on_start &= checkpoint is None
        validation = self._validation_rows(args.process_index, capacity)
        trainer = self.recipe.trainer_class()(
            model, args, settings, self.steps, validation, teacher, processing_class=load_tokenizer(str(start))
        )
        trainer.add_callback(_Safeguards(trainer, placement, reference))
        trainer.add_callback(Reporter(self.folder.metrics, trainer.totals))
        trainer.carried_files = self.folder.config, self.folder.metrics, self.folder.compute
        if ranks.is_first():
            rewind_metrics(self.folder.metrics, checkpoint)
            self._record_hardware(checkpoints.step_of(checkpoint) if checkpoint else 0)
        return trainer

    def _checkpoint(self) -> Path | None:
        """The first rank's view, as another node's listing of the folder can be stale."""
        last = ranks.from_each(self.folder.last_checkpoint())[0]
        return last and self.folder.checkpoints / last.name

    def _record_hardware(self, step: int) -> None:
        facts = {name: getattr(self.placement, name) for name in ("ranks", "zero", "precision")}
        self.folder.record_hardware(step, {"device": describe_device(self.placement.device == "cpu"), **facts})

    def _flash(self, config: PreTrainedConfig, device: torch.device) -> bool:
        wanted = self.settings.hardware.flash_attention
        return wanted and flash_is_available(device, self.placement.half_precision, config)

    def _row_tokens(self, config: PreTrainedConfig, teacher: PreTrainedConfig | None, device: torch.device) -> int:
        if tokens := self.settings.hardware.micro_batch_tokens:
            return tokens
        shared = psutil.virtual_memory().total // self.placement.local_ranks
        memory = torch.tensor(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else shared, device=device)
        if self.placement.ranks > 1:
            distributed.all_reduce(memory, distributed.ReduceOp.MIN)
        flash = self._flash(config, device)
        return row_tokens(config, teacher, self.placement, flash, self.settings.data.max_length, int(memory))

    def _validation_rows(self, rank: int, capacity: int) -> list[Batch]:
        data, count = self.settings.data, self.placement.ranks
        wanted = data.validation_sequences or max(data.batch_size, FEWEST_VALIDATION_SEQUENCES)
        # With fewer sequences than ranks some are used twice, since no row may be empty.
        once = Steps({0: self.validation}, max(count, min(wanted, len(self.validation))))
        return once.rows(0, rank, count, once.rows_per_rank(count, capacity))


class _Safeguards(TrainerCallback):
    def __init__(self, trainer: WeightedLossTrainer, placement: Placement, reference: Reference) -> None:
        self.trainer, self.placement, self.reference = trainer, placement, reference

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        engine, placement = self.trainer.model_wrapped, self.placement
        # `is_deepspeed_enabled` can be true with no engine behind it, so ask the engine.
        is_engine = type(engine).__name__ == "DeepSpeedEngine"
        running = (engine.zero_optimization_stage(), engine.dp_world_size) if is_engine else (0, args.world_size)
        if running != (placement.zero, placement.ranks):
            raise TrainingError(
                f"ZeRO-{placement.zero} on {placement.ranks} ranks was asked for, but ZeRO-{running[0]} on "
                f"{running[1]} started. Leave DeepSpeed and FSDP out of the launcher's settings, and use --zero."
            )
        if is_engine:
            say(f"DeepSpeed engine: ZeRO-{running[0]} on {running[1]} rank{'s' * (running[1] > 1)}.")
        self.trainer.model.set_dropout(0.0)  # as in validation, whose compiled layers this then shares
        error = self.reference.check(engine, args.device, placement.half_precision)
        say(f"Packed and stock model agree on one batch, to {error:.2%}.")
        if placement.compile:
            self.trainer.compile_every_phase(self.trainer.eval_dataset[0])

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The model is exported from the last checkpoint, so there is one whatever the save strategy.
        control.should_save |= state.global_step == state.max_steps
