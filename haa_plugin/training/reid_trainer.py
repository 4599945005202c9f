"""A re-identification run from start to end: validate, train, evaluate, roll back, calibrate and save."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.optim import Optimizer

from haa_plugin import distributed
from haa_plugin.config.schema import Settings
from haa_plugin.datasets import clothing
from haa_plugin.datasets.validation import ImageDigest
from haa_plugin.errors import HAAError
from haa_plugin.evaluation.scoring import EvaluationConfig, Metrics
from haa_plugin.training import results
from haa_plugin.training.baseline import Baseline
from haa_plugin.training.batches import TrainingBatches
from haa_plugin.training.calibration import calibrate_model
from haa_plugin.training.evaluator import Evaluator
from haa_plugin.training.losses.factory import build_objective
from haa_plugin.training.losses.reid import LOSSES, DeepSupervision, Loss
from haa_plugin.training.metadata import RunMetadata, describe_run
from haa_plugin.training.optim import param_groups
from haa_plugin.training.optim.scheduler import SeekableSchedule
from haa_plugin.training.runs import RunDirectory
from haa_plugin.training.tasks.reid import ReIDTask
from haa_plugin.training.trainer import Trainer
from haa_plugin.transforms.augmentation import AUGMENTATIONS, Augmentation


@dataclass(frozen=True)
class TrainerHooks:
    """Optional replacements for steps of a run.

    Attributes:
        deep_supervision: Applies the identity or triplet criterion to a list of heads.
        set_trainable_layers: Takes an epoch's index, and sets the mode and ``requires_grad`` of the model's layers.
        evaluate: Takes the protocol and, after the last epoch, the run's directory. Returns the metrics.
    """

    deep_supervision: DeepSupervision | None = None
    set_trainable_layers: Callable[[int], None] | None = None
    evaluate: Callable[[EvaluationConfig, Path | None], Metrics] | None = None


class ReIDTrainer:
    """Trains a re-identification model into ``data.save_dir``.

    Args:
        settings: The resolved config.
        evaluator: Holds the model, the data and the device.
        optimizer: An optimizer of the model's parameters.
        scheduler: A torch or timm scheduler, or None.
        metadata: What else identifies the run.
        losses: Losses to add to those that ``settings`` names.
        augmentations: Augmentations to apply after those that ``settings`` names.
        hooks: Replacements for steps of the run.

    Raises:
        HAAError: If no epoch is left to train, or ``settings`` names an invalid loss or augmentation.
    """

    def __init__(
        self,
        settings: Settings,
        evaluator: Evaluator,
        optimizer: Optimizer,
        scheduler: object,
        metadata: RunMetadata,
        *,
        losses: Sequence[Loss] = (),
        augmentations: Sequence[Augmentation] = (),
        hooks: TrainerHooks | None = None,
    ) -> None:
        if settings.train.start_epoch >= settings.train.max_epoch:
            raise HAAError(
                f"nothing to train: start_epoch must be less than max_epoch ({settings.train.max_epoch}), "
                f"got {settings.train.start_epoch}"
            )
        self.settings = settings
        self.evaluator = evaluator
        self.model = evaluator.model
        self.data = evaluator.data
        self.schedule = SeekableSchedule(optimizer, scheduler)
        self.metadata = metadata
        self.losses = [*map(LOSSES.build, settings.haa.losses), *losses]
        self.augmentations = [*map(AUGMENTATIONS.build, settings.haa.augmentations), *augmentations]
        self.hooks = hooks or TrainerHooks()

    def run(self, protocol: EvaluationConfig) -> Metrics:
        """Train the remaining epochs, and write ``model.pth`` and ``metrics.json``.

        Args:
            protocol: How the targets are evaluated. Intermediate evaluations skip re-ranking.

        Returns:
            The metrics of each target, by dataset name.

        Raises:
            HAAError: If the data or a setting is invalid, the directory holds a different run, or training diverges.
        """
        inherited_hashes = [*self.metadata.training_image_hashes]
        for loss in self.losses:
            inherited_hashes += loss.trained_on
        image_digests = self.data.validate(inherited_hashes)
        self.data.set_input_format(self.model)
        task = self._build_task(image_digests, inherited_hashes)
        summary = self._prepare_data(task, image_digests)
        trainer = self._build_trainer(task, image_digests)
        directory = trainer.directory
        baseline = self._measure_baseline(protocol) if self.settings.haa.keep_better else None

        with trainer, _configure_torch(self.evaluator.device, is_compiled=task.is_compiled):
            task.log = self.evaluator.log = directory.log
            if self.metadata.config_text:
                directory.write_text("config.yaml", self.metadata.config_text)
            param_groups.fuse_optimizer(self.schedule.optimizer)
            directory.log(summary)
            for epoch in trainer:
                if self._should_evaluate(epoch.index + 1):
                    directory.wait()
                    _record_metrics(trainer, self._evaluate(protocol.replace(rerank=False)), epoch.index)

            results.save_trained_model(task, trainer)  # before the evaluation, which may fail
            metrics = self._evaluate(protocol, directory.path)
            _record_metrics(trainer, metrics, self.settings.train.max_epoch - 1)
            if baseline:
                if baseline.restore_if_better(metrics, directory.log):
                    metrics = self._evaluate(protocol, directory.path)
                metrics = baseline.add_baseline_metrics(metrics)
            if directory.is_writer:
                results.save_trained_model(task, trainer, calibration=calibrate_model(self.evaluator))
            results.save_metrics(trainer, metrics)
            directory.log(f"Wrote {results.MODEL_FILE_NAME} and {results.METRICS_FILE_NAME} in {directory.path}")
        return metrics

    def _build_task(self, image_digests: Mapping[str, ImageDigest], inherited_hashes: Sequence[int]) -> ReIDTask:
        batches = self.data.build_batches(self.evaluator.device)
        objective = build_objective(
            self.settings, self.model, batches.samples, self.losses, self.hooks.deep_supervision
        )
        image_hashes = {*inherited_hashes, *(image_digests[sample.path].pixel_hash for sample in batches.samples)}
        return ReIDTask(
            self.settings,
            objective.to(self.evaluator.device),
            batches,
            self.augmentations,
            self.schedule,
            training_image_hashes=torch.tensor(sorted(image_hashes)),
            set_trainable_layers=self.hooks.set_trainable_layers,
        )

    def _prepare_data(self, task: ReIDTask, image_digests: Mapping[str, ImageDigest]) -> str:
        """Cache the images and label their clothing. Return the text to log once the directory is locked."""
        precision = str(task.optimizer_step.dtype).removeprefix("torch.") + (", compiled" if task.is_compiled else "")
        lines = [
            f"Training on {distributed.get_world_size()} x {self.evaluator.device.type} in {precision}",
            f"Data loading: {task.data.load_image_cache(image_digests)}",
        ]
        if "clothing" in task.objective.weights:
            lines.append(_label_clothing(task.data, self.settings.haa.clothing_csv))
        return "\n".join(lines)

    def _build_trainer(self, task: ReIDTask, image_digests: Mapping[str, ImageDigest]) -> Trainer:
        run_values = {
            **describe_run(self.settings, self.model, self.losses, self.augmentations),
            **self.data.describe(task.data, image_digests),
            **self.schedule.describe(),
        }
        # The caller's values come first, so that a mismatch is reported by its config key, and they also win.
        resume_values = {**self.metadata.resume_values, **run_values, **self.metadata.resume_values}
        path = Path(self.settings.data.save_dir).expanduser()
        return Trainer(
            task,
            RunDirectory(path, resume_values, (results.MODEL_FILE_NAME, results.METRICS_FILE_NAME)),
            epochs=self.settings.train.max_epoch,
            seed=self.settings.train.seed,
            start_epoch=self.settings.train.start_epoch,
            initial_epoch_count=self.metadata.initial_epoch_count,
            print_freq=self.settings.train.print_freq,
            checkpoint_minutes=self.settings.haa.checkpoint_minutes,
        )

    def _measure_baseline(self, protocol: EvaluationConfig) -> Baseline:
        self.evaluator.log("Before training:")
        return Baseline(self.model, self._evaluate(protocol))

    def _should_evaluate(self, completed_epochs: int) -> bool:
        test = self.settings.test
        if test.eval_freq <= 0 or completed_epochs % test.eval_freq:
            return False
        return test.start_eval <= completed_epochs < self.settings.train.max_epoch

    def _evaluate(self, protocol: EvaluationConfig, output_directory: Path | None = None) -> Metrics:
        self.evaluator.last_features = None  # a hook may not use the evaluator, and these belong to earlier weights
        if self.hooks.evaluate:
            return self.hooks.evaluate(protocol, output_directory)
        test = self.settings.test
        return self.evaluator.evaluate(protocol, output_directory, test.visrank_topk if test.visrank else 0)


def _label_clothing(batches: TrainingBatches, clothing_csv: str | None) -> str:
    labels = distributed.run_on_rank_zero(lambda: clothing.label_clothing(batches.samples, clothing_csv))
    batches.in_black = torch.tensor(labels.in_black, device=batches.device).long()
    origins = ", ".join(f"{origin}: {count}" for origin, count in Counter(labels.origins).items())
    return f"Clothing labels: {sum(labels.in_black)} of {len(batches.samples)} images in {labels.color} ({origins})"


def _record_metrics(trainer: Trainer, metrics: Metrics, epoch_index: int) -> None:
    for name, scores in metrics.items():
        trainer.record_scalars(f"Test/{name}", scores, epoch_index)


@contextmanager
def _configure_torch(device: torch.device, *, is_compiled: bool) -> Iterator[None]:
    """Set torch's global switches for the duration of a run."""
    with ExitStack() as stack:
        if device.type == "cuda" and not torch.backends.cudnn.deterministic:
            stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = True
        if is_compiled:
            from torch._functorch import config as autograd_config

            stack.enter_context(autograd_config.patch(backward_pass_autocast="off"))  # as in eager mode
        yield
