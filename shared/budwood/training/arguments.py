"""From the `training.*` settings to TrainingArguments."""

import json
import math
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import torch
from transformers import Trainer, TrainingArguments, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks

from budwood.errors import UserError
from budwood.hardware import core_count
from budwood.overrides import suggestion
from budwood.recipe import bundled
from budwood.run_folder import RunFolder
from budwood.settings import Settings
from budwood.trackers import tracker_defaults
from budwood.training import checkpoints
from budwood.training.placement import Placement

MOST_WORKERS = 6  # a rank; an H100 needs three or more
# A bucket that stays in the cache, and is reduced in place. DeepSpeed's scatter reduces a whole copy of it.
CPU_REDUCTION = {"reduce_bucket_size": 5_000_000, "reduce_scatter": False}
# Trainer would compile the whole model. Budwood compiles its layers one by one.
NOT_COMPILED = {"torch_compile": False, "torch_compile_backend": None, "torch_compile_mode": None}

# Fields that budwood sets itself, or that would silently do nothing on the packed path, and what to use instead.
REFUSED = {
    "data.batch_size, and hardware.micro_batch_tokens if memory runs out": (
        "per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps auto_find_batch_size"
    ),
    "--zero": "deepspeed fsdp fsdp_config parallelism_config accelerator_config ddp_backend local_rank",
    "--output": "output_dir",
    "seed": "seed data_seed",
    "data.shuffle": "train_sampling_strategy dataloader_in_order dataloader_drop_last",
    "the recipe's trainer.py": "label_smoothing_factor neftune_noise_alpha use_liger_kernel liger_kernel_config",
    "hardware.micro_batch_tokens": (
        "gradient_checkpointing gradient_checkpointing_kwargs activation_checkpointing activation_checkpointing_kwargs"
    ),
    "training.bf16": "bf16_full_eval fp16_full_eval",
    "the same command again, which resumes": "resume_from_checkpoint ignore_data_skip",
    "training.save_steps and training.save_total_limit; every checkpoint holds a stock model": (
        "save_only_model save_on_each_node load_best_model_at_end enable_jit_checkpoint"
    ),
    "--push REPO, or `budwood push`": "push_to_hub hub_token hub_model_id",
}


def check_training_settings(settings: Settings) -> None:
    known = {field.name: field for field in fields(TrainingArguments)}
    for name, value in settings.training.items():
        for instead, names in REFUSED.items():
            if name in names.split():
                raise UserError(f"training.{name} cannot be set in budwood. Use {instead}.")
        if name not in known:
            raise UserError(f"There is no setting `training.{name}`. {suggestion(name, list(known))}")
        _check_type(name, value, known[name].type)
        if name.endswith("_strategy") and value in ("epoch", "best"):
            raise UserError(f"training.{name} must be `steps` or `no`: the batches run on across epochs.")
    try:
        _try_out(settings.training)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        raise UserError(f"The training.* settings cannot be used: {str(error).strip()}") from None


def _try_out(training: dict[str, Any]) -> None:
    """Have Transformers build what it would otherwise build only after hours of preparing text."""
    # For the CPU, where it does not join a launcher's group.
    elsewhere = {"use_cpu": True, "bf16": False, "fp16": False, **NOT_COMPILED}
    args = _Unplaced(**_defaults() | {"dataloader_num_workers": 1} | training | elsewhere)
    model = torch.nn.Linear(1, 1)
    Trainer.get_optimizer_cls_and_kwargs(args, model)
    get_scheduler(args.lr_scheduler_type, torch.optim.SGD(model.parameters()), 1, 2, args.lr_scheduler_kwargs)
    for callback in get_reporting_integration_callbacks(args.report_to):
        callback()
    if backend := training.get("torch_compile_backend"):
        torch.compile(model, backend=backend)


def training_arguments(
    settings: Settings, placement: Placement, folder: Path, steps: int, rows_per_rank: int
) -> TrainingArguments:
    on_cpu = placement.device == "cpu"
    workers = 0 if on_cpu else max(1, min(MOST_WORKERS, core_count() // placement.local_ranks - 1))
    owned = {
        "output_dir": str(folder),
        "seed": settings.seed,
        "max_steps": steps,
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": rows_per_rank,
        "use_cpu": on_cpu,
        "bf16": placement.precision == "bf16",
        "deepspeed": deepspeed_config(placement),
        "save_total_limit": checkpoints.kept(settings),
        **NOT_COMPILED,
    }
    defaults = _defaults() | tracker_defaults(RunFolder(folder.parent)) | {"dataloader_num_workers": workers}
    args = TrainingArguments(**defaults | settings.training | owned)
    args._n_gpu = min(args.n_gpu, 1)  # or a lone process would spread over every GPU with DataParallel
    return args


def deepspeed_config(placement: Placement) -> dict[str, Any] | None:
    if not placement.zero:
        return None
    name = f"zero{placement.zero}{'_offload' if placement.offload else ''}.json"
    config = dict(json.loads((bundled("deepspeed_configs") / name).read_text(encoding="utf-8")))
    if placement.device == "cpu" and placement.zero == 2:
        config["zero_optimization"] |= CPU_REDUCTION
    return config


def _defaults() -> dict[str, Any]:
    return {"eval_strategy": "steps", "eval_on_start": True, "ddp_find_unused_parameters": False}


def _check_type(name: str, value: Any, annotation: Any) -> None:
    kinds = set(get_args(annotation) or [annotation])
    if float in kinds:
        kinds.add(int)
    if kinds <= {bool, int, float, NoneType}:
        if type(value) not in kinds:
            wanted = "true or false" if bool in kinds else "a number" if float in kinds else "a whole number"
            raise UserError(f"training.{name} must be {wanted}, not {value!r}.")
        if value is not None and not 0 <= value < math.inf:
            raise UserError(f"training.{name} must be 0 or more, not {value}.")


class _Unplaced(TrainingArguments):
    @property
    def device(self) -> torch.device:
        return torch.device("cpu")
