"""The only module that imports torchreid, which it does when one of torchreid's names is first used.

It hides the difference between the PyPI and GitHub distributions.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader

_LAZY_IMPORTS = {
    "Engine": ("engine", "Engine"),
    "ImageDataset": ("data", "ImageDataset"),
    "ImageDataManager": ("data", "ImageDataManager"),
    "VideoDataset": ("data", "VideoDataset"),
    "VideoDataManager": ("data", "VideoDataManager"),
    "build_optimizer": ("optim", "build_optimizer"),
    "build_lr_scheduler": ("optim", "build_lr_scheduler"),
    "transforms": ("data", "transforms"),
    "MODELS": ("models", "__model_factory"),
    "DATASETS": ("data.datasets", "__image_datasets"),
    "VIDEO_DATASETS": ("data.datasets", "__video_datasets"),
}
# torchreid's registries themselves, not copies: its scripts can name an entry that is added here.
MODELS: dict[str, Callable[..., torch.nn.Module]]
DATASETS: dict[str, Any]
VIDEO_DATASETS: dict[str, Any]

Record = tuple[str, int, int, int]
"""An image in a torchreid dataset: path, pid, camera id and dataset id."""
Checkpoint = dict[str, Any]


class DataManager(Protocol):
    """The attributes of an ``ImageDataManager`` that haa-plugin reads."""

    sources: list[str]
    targets: list[str]
    height: int
    width: int
    num_train_pids: int
    transform_te: Callable[..., torch.Tensor]
    train_loader: DataLoader
    test_loader: dict[str, dict[str, DataLoader]]


def get_module(name: str) -> Any:
    """Return the module ``torchreid.<name>``, importing torchreid if necessary."""
    if "torchreid" not in sys.modules:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Cython evaluation")  # haa-plugin has its own evaluator
            import torchreid  # noqa: F401
    return sys.modules[f"torchreid.{name}"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name, attribute_name = _LAZY_IMPORTS[name]
    return getattr(get_module(module_name), attribute_name)


def has_model(name: str) -> bool:
    """Return whether torchreid can build a model called ``name``."""
    return name in __getattr__("MODELS")


def register_model_builder(name: str, builder: Callable[..., torch.nn.Module]) -> None:
    """Add or replace a torchreid model. ``builder`` receives ``num_classes``, ``loss``, ``pretrained``, ``use_gpu``."""
    __getattr__("MODELS")[name] = builder


@contextmanager
def register_temporarily(factories: Mapping[str, Callable[..., object]], *, video: bool = False) -> Iterator[None]:
    """Register datasets for the duration of the block, since a data manager accepts only names.

    Args:
        factories: Each name's dataset factory.
        video: Whether they are video datasets.
    """
    registry = __getattr__("VIDEO_DATASETS" if video else "DATASETS")
    previous_entries = dict(registry)
    registry.update(factories)
    try:
        yield
    finally:
        registry.clear()
        registry.update(previous_entries)
