"""``HAAEngine``: torchreid's engine interface, adapted to the re-identification trainer."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from haa_plugin.config import schema
from haa_plugin.config.trainer import TrainerConfig
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.evaluation.scoring import EvaluationConfig, Metrics
from haa_plugin.io.files import PathLike
from haa_plugin.models.wrappers import as_model
from haa_plugin.torchreid_compat import api
from haa_plugin.torchreid_compat.data_manager import TorchreidDataModule
from haa_plugin.training.evaluator import Evaluator
from haa_plugin.training.losses.factory import has_clothing_gate
from haa_plugin.training.losses.reid import Loss
from haa_plugin.training.metadata import RunMetadata
from haa_plugin.training.reid_trainer import ReIDTrainer, TrainerHooks
from haa_plugin.transforms.augmentation import Augmentation

MAX_TEST_BATCH_SIZE = 128
_UNSUPPORTED_OVERRIDES = (
    "train", "forward_backward", "_evaluate", "save_model", "update_lr", "set_model_mode",
    "parse_data_for_train", "parse_data_for_eval",
)  # fmt: skip


class HAAEngine(api.Engine):
    """A torchreid engine for haa-plugin's models and torchreid's, with the triplet engines' positional arguments.

    A subclass's ``compute_loss``, ``extract_features``, ``two_stepped_transfer_learning`` and ``test`` are called.
    ``run`` rejects one that overrides any other step of torchreid's loop.

    Args:
        datamanager: An image or video data manager.
        model: The model, which may be wrapped in ``DataParallel``.
        optimizer: An optimizer of the model's parameters.
        margin: The margin of the triplet loss.
        weight_t: The weight of the triplet loss.
        weight_x: The weight of the identity loss.
        scheduler: A torch or timm learning rate scheduler.
        use_gpu: Whether to use a GPU if there is one.
        label_smooth: Whether the identity loss has label smoothing of 0.1.
        pooling_method: How a tracklet's frames are pooled. Only ``"avg"`` is supported.
        losses: Extra terms of the objective.
        augmentations: Applied to each training batch, in this order.
        seed: The seed of every random generator.
        **trainer_options: Any field of :class:`haa_plugin.config.trainer.TrainerConfig`, such as ``weight_circle``.

    Raises:
        HAAError: If an argument is unknown or out of range.
    """

    def __init__(
        self,
        datamanager: api.DataManager,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        margin: float = 1.2,
        weight_t: float = 1.0,
        weight_x: float = 1.0,
        scheduler: object = None,
        use_gpu: bool = True,
        label_smooth: bool = True,
        pooling_method: str = "avg",
        *,
        losses: Sequence[Loss] = (),
        augmentations: Sequence[Augmentation] = (),
        seed: int = 1,
        **trainer_options: object,
    ) -> None:
        require_choice("pooling_method", pooling_method, ["avg"])
        for name in trainer_options:
            require_choice("option", name, TrainerConfig.model_fields)
        self._settings = schema.Settings(
            haa=schema.HaaSection.from_dict(trainer_options),
            train=schema.TrainSection.from_dict({"seed": seed}),
            loss=schema.LossSection(
                name="triplet",
                softmax=schema.SoftmaxSection.from_dict({"label_smooth": label_smooth}),
                triplet=schema.TripletSection.from_dict({"margin": margin, "weight_t": weight_t, "weight_x": weight_x}),
            ),
        )
        self._data = TorchreidDataModule(datamanager)
        super().__init__(self._data.manager, use_gpu)
        self.device = torch.device("cuda", torch.cuda.current_device()) if self.use_gpu else torch.device("cpu")
        self.model = as_model(model).to(self.device)
        self.optimizer = optimizer
        self.scheduler = scheduler
        self.register_model("model", self.model, optimizer, scheduler)
        self.losses = list(losses)
        self.augmentations = list(augmentations)
        self.metrics: Metrics = {}
        self._run_evaluator: Evaluator | None = None

    def run(
        self,
        save_dir: PathLike = "log",
        max_epoch: int = 0,
        start_epoch: int = 0,
        print_freq: int = 10,
        fixbase_epoch: int = 0,
        open_layers: str | Sequence[str] | None = None,
        start_eval: int = 0,
        eval_freq: int = -1,
        test_only: bool = False,
        *,
        visrank: bool = False,
        visrank_topk: int = 10,
        **evaluation_options: Any,
    ) -> Metrics:
        """Train and evaluate. The arguments are those of torchreid's ``run``, and the same call resumes.

        Returns:
            The metrics of each target, as written to ``metrics.json``.

        Raises:
            HAAError: If an argument or dataset is invalid, a subclass overrides an unsupported method, ``save_dir``
                holds a different run, or training diverges.
        """
        for name in _UNSUPPORTED_OVERRIDES:
            if self._is_overridden(name):
                raise HAAError(f"HAAEngine never calls {name}; pass a Loss or an Augmentation instead")
        protocol = self._build_protocol(evaluation_options)
        if test_only:
            evaluator = self._build_validated_evaluator()
            self.metrics = evaluator.evaluate_and_save(protocol, Path(save_dir), visrank_topk if visrank else 0)
            return self.metrics
        if self._settings.haa.clothing_csv and not has_clothing_gate(self.model):
            raise HAAError("clothing_csv has no effect: it requires a model with an adaptive fusion")

        settings = self._settings.with_values(
            {
                "data.save_dir": save_dir,
                "train.max_epoch": max_epoch,
                "train.start_epoch": start_epoch,
                "train.print_freq": max(1, print_freq),
                "train.fixbase_epoch": fixbase_epoch,
                "test.start_eval": start_eval,
                "test.eval_freq": eval_freq,
            }
        )
        metadata = RunMetadata(
            {"engine": type(self).__qualname__, "open_layers": open_layers if fixbase_epoch else None}
        )
        visrank_options = {"visrank": visrank, "visrank_topk": visrank_topk}
        hooks = TrainerHooks(
            deep_supervision=self.compute_loss if self._is_overridden("compute_loss") else None,
            set_trainable_layers=partial(self._set_trainable_layers, fixbase_epoch, open_layers),
            evaluate=partial(self._call_test, list(evaluation_options), visrank_options),
        )
        self.max_epoch = max_epoch
        self._run_evaluator = self._build_evaluator()
        try:
            trainer = ReIDTrainer(
                settings, self._run_evaluator, self.optimizer, self.scheduler, metadata,
                losses=self.losses, augmentations=self.augmentations, hooks=hooks,
            )  # fmt: skip
            self.metrics = trainer.run(protocol)
        finally:
            self._run_evaluator = None
        return self.metrics

    def test(
        self, visrank: bool = False, visrank_topk: int = 10, save_dir: PathLike = "", **evaluation_options: Any
    ) -> float:
        """Evaluate on every target, and store the results in ``self.metrics``. The arguments are torchreid's.

        Returns:
            The rank-1 accuracy of the last target.

        Raises:
            HAAError: If an option or dataset is invalid.
        """
        evaluator = self._run_evaluator or self._build_validated_evaluator()
        protocol = self._build_protocol(evaluation_options)
        self.metrics = evaluator.evaluate(protocol, Path(save_dir), visrank_topk if visrank else 0)
        return list(self.metrics.values())[-1]["rank1"]

    def _is_overridden(self, name: str) -> bool:
        return getattr(getattr(self, name), "__func__", None) is not getattr(api.Engine, name)

    def _build_protocol(self, evaluation_options: Mapping[str, object]) -> EvaluationConfig:
        return EvaluationConfig.from_dict({"tracklets": self._data.is_video, **evaluation_options})

    def _build_evaluator(self) -> Evaluator:
        extract_features = self.extract_features if self._is_overridden("extract_features") else None
        precision = self._settings.haa.precision
        return Evaluator(self.model, self._data, self.device, precision, MAX_TEST_BATCH_SIZE, extract_features)

    def _build_validated_evaluator(self) -> Evaluator:
        self._data.validate([image_hash for loss in self.losses for image_hash in loss.trained_on])
        return self._build_evaluator()

    def _set_trainable_layers(self, fixbase_epoch: int, open_layers: str | Sequence[str] | None, epoch: int) -> None:
        self.epoch = epoch
        self.two_stepped_transfer_learning(epoch, fixbase_epoch, open_layers)

    def _call_test(
        self,
        option_names: list[str],
        visrank_options: dict[str, Any],
        protocol: EvaluationConfig,
        directory: Path | None,
    ) -> Metrics:
        """Pass ``test`` only the options that ``run`` received, because an override may accept no others."""
        options = protocol.model_dump(include=set(option_names), by_alias=True)
        if directory:
            options |= visrank_options | {"save_dir": directory}
        self.test(**options)
        return self.metrics
