"""One run of the Trainer, set up from the settings."""

import math
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import PrinterCallback, TrainingArguments

from hf_labelemb.models.configuration import EncoderConfig
from hf_labelemb.models.errors import InputError
from hf_labelemb.models.zoo_model import ZooModel
from hf_labelemb.runtime.devices import chosen_device
from hf_labelemb.runtime.precision import bf16_is_faster
from hf_labelemb.training.callbacks import (
    Checkpoints,
    KeepBest,
    ShowProgress,
    StopEarly,
    ValidateSomeEpochs,
    last_checkpoint,
)
from hf_labelemb.training.resume import restart_if_asked
from hf_labelemb.training.settings import CommonSettings
from hf_labelemb.training.trainer import ZooTrainer

_MAX_SMALL_DATA_EPOCHS = 40
_SMALL_ENCODER_WIDTH, _SMALL_ENCODER_RATE = 384, 2e-4


def processes() -> PartialState:
    """The processes that `accelerate launch` started, or just this one."""
    # Without `cpu=True`, processes on a machine with no GPU would each train alone.
    return PartialState(cpu=chosen_device().type != "cuda")


def training_device(is_transformer: bool) -> torch.device:
    """Where a model that is about to be trained belongs."""
    if processes().num_processes > 1:
        return processes().device
    device = chosen_device(is_transformer)
    if device.index:  # Trainer would move the model to the first one
        raise InputError(f"To train on {device}, set CUDA_VISIBLE_DEVICES={device.index} and use the device 'cuda'.")
    return device


def usual_encoder_rate(config: EncoderConfig) -> float:
    """A wider transformer needs smaller steps: MiniLM's rate would undo what a base-size one has learned."""
    width = getattr(config.backbone_config, "hidden_size", 0)
    return _SMALL_ENCODER_RATE * (_SMALL_ENCODER_WIDTH / max(width, _SMALL_ENCODER_WIDTH)) ** 2


def _arguments(
    settings: CommonSettings, folder: Path, rows: int, evaluates: bool, device: torch.device
) -> TrainingArguments:
    world = processes()
    rows_per_step = settings.batch_size * settings.gradient_accumulation_steps * world.num_processes
    enough_epochs = min(math.ceil(settings.min_steps / math.ceil(rows / rows_per_step)), _MAX_SMALL_DATA_EPOCHS)
    pays = settings.fine_tunes and bf16_is_faster(device)
    arguments = TrainingArguments(
        output_dir=str(folder),
        num_train_epochs=max(settings.epochs, enough_epochs),
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.gradient_accumulation_steps,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
        lr_scheduler_type="constant_with_warmup" if settings.schedule == "constant" else settings.schedule,
        warmup_steps=settings.warmup_share,
        max_grad_norm=settings.max_grad_norm,
        bf16=settings.precision == "bf16" or (settings.precision == "auto" and pays),
        use_cpu=device.type == "cpu",
        seed=settings.seed,
        eval_strategy="epoch" if evaluates else "no",
        logging_strategy="epoch",
        logging_nan_inf_filter=False,
        save_strategy="no",
        save_total_limit=2,
        disable_tqdm=True,
        report_to="none",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # before Trainer multiplies the batch size by it
    return arguments


def run_trainer(
    trainer_class: type[ZooTrainer],
    model: ZooModel,
    settings: CommonSettings,
    training: Any,
    validation: Any = None,
    *,
    metric: str = "accuracy",
    title: str = "Training",
    checkpoints: Path | None = None,
    **trainer_options: Any,
) -> list[dict[str, float]]:
    """Train in place, ending with the weights that score best on `validation`. Returns the Trainer's log.

    With a `checkpoints` folder, the run saves there as it goes, and continues from whatever the folder holds.
    """
    if not settings.epochs:
        return []
    if checkpoints:
        if processes().is_main_process:
            restart_if_asked(checkpoints.parent)  # each stage of a run has a subfolder
        processes().wait_for_everyone()
    with ExitStack() as stack:
        folder = checkpoints or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        arguments = _arguments(settings, folder, len(training), validation is not None, model.device)
        shown, saver = ShowProgress(title, metric), Checkpoints(settings.checkpoint_steps)
        callbacks = [
            StopEarly(metric, settings.patience) if settings.patience else ValidateSomeEpochs(),
            shown,
            *([saver] if checkpoints else []),
            *([KeepBest(metric, len(validation))] if validation else []),
        ]
        trainer = trainer_class(
            model,
            arguments,
            train_dataset=training,
            eval_dataset=validation,
            callbacks=callbacks,
            table_learning_rate=settings.table_learning_rate,
            encoder_learning_rate=settings.encoder_learning_rate or usual_encoder_rate(model.config),
            **trainer_options,
        )
        trainer.remove_callback(PrinterCallback)
        # A new accelerator holds nothing, and the garbage collection in this call takes a tenth of a `fast` fit.
        trainer.accelerator.free_memory = lambda: None
        if not shown.progress.disable:
            stack.enter_context(shown.progress)
        if checkpoints:
            stack.enter_context(saver.catching_interrupt(arguments.world_size))
        latest = last_checkpoint(folder)
        trainer.train(resume_from_checkpoint=str(latest) if latest else None)
    # accelerate leaves `forward` wrapped in autocast, which would make later scores differ from a reloaded model's.
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    model.__dict__.pop("forward", None)
    model.eval()
    return trainer.state.log_history
