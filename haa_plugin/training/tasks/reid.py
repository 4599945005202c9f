"""The re-identification task: a model, its named losses, and augmented batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from haa_plugin import distributed
from haa_plugin.config.schema import Settings
from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.layers import pixels
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.torchreid_compat.api import Checkpoint
from haa_plugin.training.batches import Batch, TrainingBatches
from haa_plugin.training.imprinting import initialize_classifiers
from haa_plugin.training.losses.objective import Objective
from haa_plugin.training.losses.reid import require_reid_model
from haa_plugin.training.optim.scheduler import SeekableSchedule
from haa_plugin.training.samplers import hard_identity_mining
from haa_plugin.training.tasks.base import Epoch, OptimizerStep, Task
from haa_plugin.transforms.augmentation import Augmentation
from haa_plugin.transforms.degradations import RandomDimming
from haa_plugin.utils.console import print_message
from haa_plugin.utils.device import select_memory_format
from haa_plugin.utils.precision import select_dtype

MIN_STEPS_TO_COMPILE = 5000
"""The length of a GPU run from which compilation is expected to repay its start-up time."""


def should_compile(mode: str, device: torch.device, step_count: int) -> bool:
    """Return whether a run of ``step_count`` steps uses ``torch.compile``, where ``mode`` is ``haa.compile``."""
    if mode == "auto":
        return device.type == "cuda" and step_count >= MIN_STEPS_TO_COMPILE
    return mode == "always"


class ReIDTask(Task[Batch]):
    """Trains a model on labeled identities.

    Args:
        settings: The resolved config.
        objective: The model and its losses. The losses' parameters are added to the optimizer.
        data: The training batches.
        augmentations: Applied to each batch, in this order.
        schedule: The optimizer and its scheduler.
        training_image_hashes: (N,) hashes of every image that the model will have been trained on.
        set_trainable_layers: Takes an epoch's index, and replaces the rule of ``train.fixbase_epoch``.

    Raises:
        HAAError: If the settings, the model, the sampler and the optimizer do not fit each other.
    """

    def __init__(
        self,
        settings: Settings,
        objective: Objective,
        data: TrainingBatches,
        augmentations: Sequence[Augmentation],
        schedule: SeekableSchedule,
        *,
        training_image_hashes: Tensor,
        set_trainable_layers: Callable[[int], None] | None = None,
    ) -> None:
        config = settings.haa
        optimizer_step = OptimizerStep(data.device, select_dtype(config.precision, data.device), config.clip_grad)
        super().__init__(objective.model, [schedule.optimizer], optimizer_step)
        self.settings = settings
        self.objective = objective
        self.model = objective.model
        self.data = data
        self.augmentations = [*augmentations, RandomDimming(config.low_light)] if config.low_light else augmentations
        self.schedule = schedule
        self.training_image_hashes = training_image_hashes
        self.warmup_fraction = config.warmup
        self.is_compiled = should_compile(config.compile, data.device, len(data.loader) * settings.train.max_epoch)
        self.log: Callable[[str], None] = print_message
        self._set_trainable_layers = set_trainable_layers or self._apply_fixbase_epochs
        self._should_imprint = config.imprint
        self._is_joint_stage = True
        self._nearest_identities: Tensor | None = None
        self._requires_grad_flags: list[bool] = []
        self._eager_objective: nn.Module = objective
        self._compute_losses: Callable[..., dict[str, Tensor]] = objective
        self._frozen_parameters: list[nn.Parameter] = []

        self._validate()
        if config.drop_path:
            for backbone in require_reid_model(self.model, "drop_path").get_backbones():
                backbone.set_drop_path_rate(config.drop_path)
        if config.frozen_blocks:
            for backbone in require_reid_model(self.model, "frozen_blocks").get_backbones():
                self._frozen_parameters += backbone.get_first_block_parameters(config.frozen_blocks)
        self._memory_format = select_memory_format(
            self.model, torch.zeros(2, 3, *self.model.input_size, device=data.device)
        )
        self._add_loss_parameters()

    def _validate(self) -> None:
        model_config = self.model.description
        identity_count = int(self.data.pids.max()) + 1
        if model_config.name and model_config.num_classes < identity_count:
            raise HAAError(
                f"the model's num_classes must be at least the {identity_count} training identities, "
                f"got {model_config.num_classes}"
            )
        self.schedule.validate_length(self.settings.train.max_epoch)
        if self.settings.haa.lookalikes:
            if not self.data.instance_count or self.data.batch_size % self.data.instance_count:
                raise HAAError("lookalikes needs a RandomIdentitySampler whose num_instances divides the batch size")
            if "identity" not in self.objective.weights:
                raise HAAError("lookalikes needs the identity loss, whose classifier gives the nearest identities")

    def _add_loss_parameters(self) -> None:
        groups = self.schedule.optimizer.param_groups
        optimized_ids = {id(parameter) for group in groups for parameter in group["params"]}
        if not any(id(parameter) in optimized_ids for parameter in self.model.parameters()):
            raise HAAError("the optimizer holds none of this model's parameters")
        loss_parameters = self.objective.losses.parameters()
        groups[-1]["params"] += [parameter for parameter in loss_parameters if id(parameter) not in optimized_ids]

    def begin_epoch(self, epoch: Epoch) -> str:
        config = self.settings.haa
        if self._should_imprint and epoch.index == 0:
            initialize_classifiers(self.model, self.data, self.optimizer_step)
        if config.lookalikes and self._nearest_identities is None:  # a resumed epoch keeps those that it began with
            model = require_reid_model(self.model, "lookalikes")
            self._nearest_identities = hard_identity_mining.find_nearest_identities(model)
        self.objective.train()
        self._set_trainable_layers(epoch.index)
        for module in self.model.modules():
            if isinstance(module, FrozenModule):
                module.requires_grad_(False)
        for parameter in self._frozen_parameters:
            parameter.requires_grad_(False)
        self._is_joint_stage = not epoch.is_in_first(config.apart)
        self.model.is_low_resolution = epoch.is_in_first(config.small_first)
        self._wrap_objective()
        if not self.model.has_two_stages:
            return ""
        return "joint" if self._is_joint_stage else "separate"

    def _apply_fixbase_epochs(self, epoch_index: int) -> None:
        """Train only ``train.open_layers`` in the first ``train.fixbase_epoch`` epochs, as torchreid's engines do."""
        self.model.requires_grad_(True)
        if epoch_index < self.settings.train.fixbase_epoch:
            for name, layer in self.model.named_children():
                is_open = name in self.settings.train.open_layers
                layer.train(is_open).requires_grad_(is_open)

    def _wrap_objective(self) -> None:
        """Wrap the objective in DDP and the compiler. DDP must be rebuilt whenever the trainable parameters change."""
        requires_grad_flags = [parameter.requires_grad for parameter in self.model.parameters()]
        if requires_grad_flags == self._requires_grad_flags:
            return
        self._requires_grad_flags = requires_grad_flags
        module: nn.Module = self.objective
        if distributed.get_world_size() > 1:
            module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
        self._eager_objective = module
        self._compute_losses = torch.compile(module, dynamic=False) if self.is_compiled else module

    def sample_batch_indices(self, rng: np.random.Generator) -> Tensor:
        return self.data.sample_batch_indices()

    def iterate_batches(self, batch_indices: Tensor, rng: np.random.Generator) -> Iterator[Batch]:
        mean, std = self.model.description.normalization
        if self._nearest_identities is not None and self.data.instance_count:
            batch_indices = hard_identity_mining.mine_hard_batches(
                batch_indices,
                self.data.pids,
                self._nearest_identities,
                instance_count=self.data.instance_count,
                hard_negative_count=self.settings.haa.lookalikes,
                rng=rng,
            )
        for batch in self.data.iterate_batches(batch_indices, rng, low_resolution=self.model.is_low_resolution):
            images = batch.images
            if self.augmentations:
                images = pixels.denormalize_pixels(images, mean, std)
                for augmentation in self.augmentations:
                    images = augmentation(images, rng)
                images = pixels.normalize_pixels(255 * images, mean, std)
            yield batch._replace(images=images.contiguous(memory_format=self._memory_format))

    def get_lr_multiplier(self, epoch: Epoch, progress: float) -> float:
        self.schedule.seek(epoch.index + progress)
        return super().get_lr_multiplier(epoch, progress)

    def train_step(self, batch: Batch) -> Mapping[str, Tensor]:
        try:
            return self._update_weights(batch)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = f"torch cannot compile this run ({summarize_error(error)})"
            if self.settings.haa.compile == "always" or distributed.get_world_size() > 1:
                raise HAAError(f"{cause}; set compile to never") from error
            self.log(f"{cause}, so it continues in eager mode")
            self.is_compiled = False
            self._compute_losses = self._eager_objective
            return self._update_weights(batch)

    def _update_weights(self, batch: Batch) -> Mapping[str, Tensor]:
        with self.optimizer_step.autocast():
            losses = self._compute_losses(batch, self._is_joint_stage)
        if not losses["loss"].requires_grad:
            raise HAAError("no loss depends on a trainable layer; change open_layers or fixbase_epoch")
        self.optimizer_step(self.schedule.optimizer, losses["loss"])
        return {name: loss.detach() for name, loss in losses.items()}

    def end_epoch(self, epoch: Epoch) -> None:
        super().end_epoch(epoch)
        self.schedule.seek(epoch.index + 1)
        self._nearest_identities = None

    def state_dict(self) -> dict[str, object]:
        """Return the model's config, which makes a checkpoint a model file too, and the keys that torchreid reads."""
        state = {
            **self.model.description.to_metadata(),
            "losses": self.objective.losses.state_dict(),
            "trained_on": self.training_image_hashes,
        }
        if self.schedule.scheduler:
            state["scheduler"] = self.schedule.scheduler.state_dict()
        if self._nearest_identities is not None:
            state["lookalikes"] = self._nearest_identities
        return state

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        super().load_state_dict(checkpoint)
        self._should_imprint = False
        self._nearest_identities = checkpoint.get("lookalikes")
        self.objective.losses.load_state_dict(checkpoint.get("losses", {}))
