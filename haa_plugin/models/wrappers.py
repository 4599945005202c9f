"""Wrappers of third-party networks, which keep torchreid's model contract."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.io.image import as_array
from haa_plugin.layers import pixels
from haa_plugin.models.base import BranchOutput, Model, ModelOutput
from haa_plugin.models.config import ModelConfig
from haa_plugin.partial.aligner import Aligner, Detector
from haa_plugin.partial.hallucinator import Hallucinator
from haa_plugin.partial.preprocessor import GENERATED_NOTICE, Preprocessor
from haa_plugin.partial.skeleton import Joints
from haa_plugin.utils.constants import Size

_CONFIG_ATTRIBUTE = "haa_description"
"""The attribute that carries a config on a third-party network."""


class Wrapper(nn.Module):
    """Exposes the children and public attributes of ``model`` as its own.

    torchreid's ``open_layers`` and ``new_layers`` can only name direct children.
    """

    model: nn.Module

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        for name, child in super().named_children():
            if name == "model":
                yield from child.named_children()
            else:
                yield name, child

    def children(self) -> Iterator[nn.Module]:
        return (child for _, child in super().named_children())

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            model = vars(self).get("_modules", {}).get("model")
            if model is None or name.startswith("_") or name == _CONFIG_ATTRIBUTE:
                raise
            return getattr(model, name)


class TorchreidModel(Wrapper, Model):
    """Adapt a network to :class:`Model`, without changing its state-dict keys.

    Args:
        model: A torchreid model, or any network that follows torchreid's contract.
        config: Its config.
    """

    def __init__(self, model: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.model = model
        self.training = model.training
        self._config = config
        self.register_state_dict_post_hook(_remove_wrapper_prefix)
        self.register_load_state_dict_pre_hook(_add_wrapper_prefix)

    def __setattr__(self, name: str, value: Any) -> None:
        if "model" in self._modules and name in self.model._modules:  # such as a new classifier
            setattr(self.model, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def description(self) -> ModelConfig:
        return self._config

    def set_config(self, config: ModelConfig) -> None:
        mean, std = config.normalization
        if isinstance(self.model, PartialPreprocessor) and not pixels.is_imagenet(mean, std):
            raise HAAError(f"PartialPreprocessor requires ImageNet's norm_mean and norm_std, got {mean} and {std}")
        self._config = config
        vars(self.model)[_CONFIG_ATTRIBUTE] = config  # the caller may hold only the network, and pass it in again

    def forward(self, images: Tensor, *args: object, **kwargs: object) -> Any:
        return self.model(images, *args, **kwargs)

    def compute_features(self, images: Tensor) -> dict[str, Tensor]:
        return {"feature": self.model(images)}

    def compute_outputs(self, images: Tensor, *, joined: bool = True) -> ModelOutput:
        if self.description.loss == "triplet":
            logits, metric_features = self.model(images)
        else:
            logits = self.model(images)
            metric_features = []
        return ModelOutput({"global": BranchOutput(_as_list(metric_features), precomputed_logits=_as_list(logits))})


def _as_list(outputs: Tensor | list[Tensor] | tuple[Tensor, ...]) -> list[Tensor]:
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def _remove_wrapper_prefix(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
    for key in [key for key in state_dict if key.startswith(f"{prefix}model.")]:
        state_dict[prefix + key.removeprefix(f"{prefix}model.")] = state_dict.pop(key)


def _add_wrapper_prefix(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
    entries = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
    state_dict |= {f"{prefix}model.{key.removeprefix(prefix)}": value for key, value in entries.items()}


def as_model(network: nn.Module) -> Model:
    """Return ``network`` as a :class:`Model`: unwrap ``DataParallel`` or DDP, and wrap a third-party network."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        network = network.module
    if isinstance(network, Model):
        return network
    if _CONFIG_ATTRIBUTE in vars(network):
        return TorchreidModel(network, vars(network)[_CONFIG_ATTRIBUTE])
    nested_configs = (module.description for module in network.modules() if isinstance(module, Model))
    nested_config = next(nested_configs, ModelConfig())
    config = ModelConfig().replace(
        input_size=getattr(network, "input_size", nested_config.input_size),
        normalization=nested_config.normalization,
        loss="triplet" if getattr(network, "loss", None) == "triplet" else "softmax",
    )
    return TorchreidModel(network, config)


class AlignmentResult(NamedTuple):
    joints: Joints
    """In crop coordinates."""
    box: Tensor
    """(N, 4) boxes of the crops on the full-body canvas."""
    aligned: np.ndarray
    """(N, H, W, 3) uint8 images, gray where unobserved."""
    completed: np.ndarray | None
    """The same with the unobserved regions inpainted, if the preprocessor hallucinates."""


class PartialPreprocessor(Wrapper):
    """Align partial crops to a full-body canvas, and optionally inpaint the rest.

    Without ``model``, it maps a PIL image to a PIL image of ``size``, and a normalized batch to a normalized batch.

    Args:
        model: A torchreid model to run on the result. The wrapper is then a torchreid model too, with its own
            networks frozen.
        alignment: ``box`` or ``joints``.
        hallucinate: Whether to inpaint the unobserved region.
        size: The canvas's height and width for PIL images and arrays.
        detector: A callable from a normalized batch to ``Joints``, which replaces the bundled joint detector.
        joints_weights: A joint detector file from ``haa fit joints``.
        hallucinator_weights: A file from ``haa fit hallucinator``.

    Raises:
        HAAError: ``alignment`` is unknown, or a weights file is unused or cannot be loaded.
    """

    def __init__(
        self,
        model: nn.Module | None = None,
        *,
        alignment: str = "box",
        hallucinate: bool = False,
        size: Size = (256, 128),
        detector: Detector | None = None,
        joints_weights: PathLike | None = None,
        hallucinator_weights: PathLike | None = None,
    ) -> None:
        super().__init__()
        if hallucinator_weights and not hallucinate:
            raise HAAError("hallucinator_weights has no effect: it requires hallucinate=True")
        self.aligner = Aligner(alignment, weights=joints_weights, detector=detector)
        self.hallucinator = (
            load_auxiliary_model("hallucinator", Hallucinator, hallucinator_weights) if hallucinate else None
        )
        self.model = nn.Identity() if model is None else model
        self.size = size
        self.training = model is not None and model.training

    @property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(aligner=self.aligner, hallucinator=self.hallucinator)

    def forward(self, images: Tensor | Image.Image, **kwargs: object) -> Any:
        if isinstance(images, Tensor):
            return self.model(self.preprocessor(images).image, **kwargs)
        result = self.process([as_array(images)])
        if result.completed is None:
            return Image.fromarray(result.aligned[0])
        completed = Image.fromarray(result.completed[0])
        completed.info["generated"] = GENERATED_NOTICE
        return completed

    @torch.no_grad()
    def process(
        self, images: list[np.ndarray], *, joints: Joints | None = None, box: Tensor | None = None
    ) -> AlignmentResult:
        """Align crops, preserving their aspect ratios.

        Args:
            images: (H, W, 3) RGB uint8 crops of any sizes.
            joints: Known joints, to fit instead of detected ones.
            box: (N, 4) known boxes on the canvas, to use instead of estimated ones.
        """
        device = self.aligner.other_reference.points.device
        batch = torch.cat([pixels.resize_batch(pixels.stack_images([image]), self.size) for image in images]).to(device)
        batch = pixels.normalize_pixels(batch)
        aspect = batch.new_tensor([image.shape[1] / image.shape[0] for image in images]) * self.size[0] / self.size[1]
        if joints:
            joints = Joints(*(values.to(device) for values in joints))
        box = self.aligner.locate(batch, aspect=aspect, joints=joints) if box is None else box.to(device)
        output = self.preprocessor(batch, box)
        completed = pixels.to_arrays(output.image) if self.hallucinator else None
        return AlignmentResult(
            joints or self.aligner.detect_joints(batch), box, pixels.to_arrays(output.aligned), completed
        )
