"""The Trainer subclass: packed batches of one task, row-wise table updates, and metrics per task."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction, Trainer

from hf_labelemb.cards.details import describe
from hf_labelemb.evaluation.assess import evaluate_tasks, metrics_of
from hf_labelemb.evaluation.datasets import TokenDataset
from hf_labelemb.evaluation.scores import headline
from hf_labelemb.hub.publish import Destination, publish
from hf_labelemb.models.encoders import TokenTable
from hf_labelemb.models.errors import InputError
from hf_labelemb.training.optimizer import TableAwareAdamW
from hf_labelemb.training.sampler import Mixing, MultiTaskBatchSampler
from hf_labelemb.training.shortlists import Shortlisted, only_labels, sample_size

logger = logging.getLogger(__name__)

_LABEL_RATE_FACTOR = 2  # where labels learn by row, each is in few batches
_BIGRAM_RATE_FACTOR = 2  # a pair of tokens starts from zero, and is seen far less often than a token


class ZooTrainer(Trainer):
    """What training any model of the zoo needs. Takes Trainer's arguments, and:

    Args:
        table_learning_rate: if given, token tables learn by row-wise Adagrad at this rate, which touches only the
            rows in a batch. Otherwise AdamW updates them whole.
        encoder_learning_rate: if given, the rate for a transformers encoder.
        optimizer_state: if given, the optimizer starts from this state, by parameter, and leaves its last one here.
    """

    optimizer: Any

    def __init__(
        self,
        *arguments: Any,
        table_learning_rate: float | None = None,
        encoder_learning_rate: float | None = None,
        optimizer_state: dict[Tensor, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.args._n_gpu = min(self.args.n_gpu, 1)  # DataParallel cannot split a packed batch; use accelerate launch
        self._optimizer_state = {} if optimizer_state is None else optimizer_state
        self.table_learning_rate, self.encoder_learning_rate = table_learning_rate, encoder_learning_rate
        self._auxiliary_losses: dict[str, list[Tensor]] = defaultdict(list)

    def _tables(self) -> list[TokenTable]:
        tables = [module for module in self.model.modules() if isinstance(module, TokenTable)]
        return tables if self.table_learning_rate else []

    def _weights_by_row(self) -> set[Tensor]:
        return {table.weight for table in self._tables()}

    def train(self, *arguments: Any, **options: Any) -> Any:
        # Sparse only while this trainer runs: AdamW, and so a stock Trainer, refuses sparse gradients.
        for table in self._tables():
            table.sparse = self.args.device.type == "cpu"
        try:
            output = super().train(*arguments, **options)
            self._optimizer_state.update(self.optimizer.state)
            return output
        finally:
            for table in self._tables():
                table.sparse = False

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            tables, groups = self._weights_by_row(), defaultdict(list)
            for name, parameter in self.model.named_parameters():
                by_row = parameter in tables
                rate = self.encoder_learning_rate if ".backbone." in name else None
                rate = (self.table_learning_rate if by_row else rate) or self.args.learning_rate
                rate *= _LABEL_RATE_FACTOR if by_row and name == "label_vectors" else 1
                rate *= _BIGRAM_RATE_FACTOR if by_row and ".bigrams." in name else 1
                if parameter.requires_grad:
                    groups[rate, self.args.weight_decay * (parameter.ndim > 1), by_row].append(parameter)
            self.optimizer = TableAwareAdamW(
                [
                    {"params": parameters, "lr": rate, "weight_decay": decay, "by_row": by_row}
                    for (rate, decay, by_row), parameters in groups.items()
                ],
                betas=(self.args.adam_beta1, self.args.adam_beta2),
                eps=self.args.adam_epsilon,
                fused=True,
            )
            self.optimizer.state.update(self._optimizer_state)
        return self.optimizer

    def _clip_grad_norm(self, model: nn.Module) -> Tensor | None:
        # Sparse gradients have no norm, and Adagrad bounds their step anyway.
        dense = [parameter for parameter in model.parameters() if not getattr(parameter.grad, "is_sparse", False)]
        return self.accelerator.clip_grad_norm_(dense, self.args.max_grad_norm)

    def _get_grad_norm(self, model: nn.Module, grad_norm: Tensor | None = None) -> Tensor | None:
        return grad_norm

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # Trainer's estimate walks every parameter at every step

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **options: Any) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **options)
        if not loss.isfinite():
            raise InputError(
                f"The loss became {loss.item()} at step {self.state.global_step}. Lower the learning rates."
            )
        for name, value in outputs.get("losses", {}).items():
            self._auxiliary_losses[name].append(value.detach())
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], *arguments: Any) -> None:
        if "loss" in logs:
            logs |= {
                f"{name}_loss": torch.stack(values).mean().item() for name, values in self._auxiliary_losses.items()
            }
            self._auxiliary_losses.clear()
        super().log(logs, *arguments)

    def batches(self, dataset: Any, sampler: MultiTaskBatchSampler) -> DataLoader:
        """A loader for a dataset whose `__getitems__` returns whole batches, shared out among the processes."""
        # With a generator of its own, starting an epoch leaves the random state that a resumed run restores alone.
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=dict, generator=torch.Generator())
        self._sampler = sampler
        return self.accelerator.prepare(loader)

    def get_resumed_dataloader(self, dataloader: DataLoader, num_batches: int) -> DataLoader:
        # Trainer's own `set_epoch` does not reach a sampler that is wrapped both to shard and to skip.
        if sampler := getattr(self, "_sampler", None):
            sampler.set_epoch(int(self.state.epoch))
        return super().get_resumed_dataloader(dataloader, num_batches)

    def report(self, metrics: dict[str, float], prefix: str) -> dict[str, float]:
        """Log the result of an evaluation, and tell the callbacks."""
        metrics = {f"{prefix}_{name}": value for name, value in metrics.items()}
        self.log(metrics)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _destination(
        self, token: str | None, private: bool | None, tag: str | None = None, branch: str | None = None
    ) -> Destination:
        repo_id = self.args.hub_model_id or Path(self.args.output_dir).absolute().name
        private = self.args.hub_private_repo is not False if private is None else private
        return Destination(repo_id, private, tag, token or self.args.hub_token, branch or self.args.hub_revision)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        if self.is_world_process_zero():
            self.hub_model_id = self._destination(token, private).prepare()

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        tag: str | None = None,
        **card: Any,
    ) -> CommitInfo | None:
        """Publish as `TextClassifier.push_to_hub` does, and not `output_dir` with its pickles. It always blocks."""
        if not self.is_world_process_zero():
            return None
        if self.processing_class is None:
            raise InputError("A published model needs its tokenizer. Give the trainer `processing_class=tokenizer`.")
        destination, config = self._destination(token, private, tag, revision), self.model.config
        describe(config, **card)
        if self.state.global_step:  # what the model says of an earlier training no longer holds
            for outdated in ("scores", "history", "training_rows"):
                config.provenance.pop(outdated, None)
        if scores := self.card_scores():
            config.provenance["scores"] = scores
        return publish(self.model, self.processing_class, destination, message=commit_message)

    def card_scores(self) -> dict[str, Any]:
        """The scores of the model as it is now, with their `source`; empty if there are no rows to score."""
        return {}

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            try:
                self.push_to_hub(f"Training in progress, step {self.state.global_step}")
            except InputError as error:  # no reason to stop training
                logger.warning(error)


class LabelEmbeddingTrainer(ZooTrainer):
    """Trains any classifier of the zoo. Datasets hold `input_ids`, `labels` and, for several tasks, `task_ids`.

    Takes the arguments of `ZooTrainer`, and `task_mixing` and `mixing_temperature` for `MultiTaskBatchSampler`.
    """

    def __init__(
        self, *arguments: Any, task_mixing: Mixing = "proportional", mixing_temperature: float = 2.0, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.task_mixing, self.mixing_temperature = task_mixing, mixing_temperature
        self._sample_sizes = [sample_size(self.model, task) for task in range(len(self.model.config.label_set.tasks))]
        self._labels_learn_by_row = bool(self.table_learning_rate) and all(self._sample_sizes)
        if any(self._sample_sizes) and (handler := self.accelerator.ddp_handler):
            handler.broadcast_buffers = False  # each process has a shortlist of its own

    def _weights_by_row(self) -> set[Tensor]:
        return super()._weights_by_row() | ({self.model.label_vectors} if self._labels_learn_by_row else set())

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **options: Any) -> Any:
        if "shortlist" not in inputs:
            return super().compute_loss(model, inputs, return_outputs, **options)
        # Between processes, only an embedding layer may have sparse gradients.
        sparse = self._labels_learn_by_row and model is self.model and self.args.device.type == "cpu"
        shortlist = inputs.pop("shortlist"), inputs.pop("stands_for")
        with only_labels(self.model, int(inputs["task_ids"][0]), *shortlist, sparse):
            return super().compute_loss(model, inputs, return_outputs, **options)

    def _packed(self, dataset: Any) -> TokenDataset:
        return dataset if isinstance(dataset, TokenDataset) else TokenDataset.from_features(dataset, self.model.config)

    def card_scores(self) -> dict[str, Any]:
        if self.eval_dataset is None or isinstance(self.eval_dataset, dict):
            return {}
        dataset, was_training = self._packed(self.eval_dataset), self.model.training
        scores = metrics_of(evaluate_tasks(self.model.eval(), dataset))
        self.model.train(was_training)
        return scores | {"source": f"{len(dataset.rows.unique()):,} validation rows"}

    def get_train_dataloader(self) -> DataLoader:
        dataset = self._packed(self.train_dataset)
        lengths = dataset.tokens.lengths[dataset.rows].numpy() if self.model.pads else None
        sampler = MultiTaskBatchSampler(
            dataset.task_ids.numpy(),
            self._train_batch_size,
            self.task_mixing,
            self.mixing_temperature,
            lengths,
            self.args.seed,
        )
        return self.batches(Shortlisted(dataset, self._sample_sizes), sampler)

    @torch.no_grad()
    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The mean over tasks of each metric, and with several tasks each one's own as `eval_<task>_<metric>`."""
        dataset, model = self.eval_dataset if eval_dataset is None else eval_dataset, self.model.eval()
        if isinstance(dataset, dict | str):
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        found = evaluate_tasks(model, self._packed(dataset), bf16=self.args.bf16)
        summary, losses = metrics_of(found, ranking=False), []
        metrics = headline(summary)
        for task_id, evaluation in found.items():
            logits, lead = evaluation.scores.logits, f"{evaluation.task.name}_" if len(found) > 1 else ""
            losses.append(model.main_loss(logits, evaluation.targets.to(logits.device), task_id).item())
            own = headline(summary["tasks"][evaluation.task.name])
            if self.compute_metrics:
                own |= self.compute_metrics(EvalPrediction(logits.cpu().numpy(), evaluation.targets.numpy()))
            metrics |= {lead + name: value for name, value in own.items()}
        return self.report({"loss": sum(losses) / len(losses)} | metrics, metric_key_prefix)
