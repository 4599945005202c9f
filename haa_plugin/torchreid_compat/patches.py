"""Every change that haa-plugin makes to torchreid. It runs once, as soon as both packages are imported.

That may be while one of haa-plugin's modules is being imported, so no import here may require torchreid to be loaded.
"""

import functools
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from haa_plugin.checkpoint import file_format, unpickling
from haa_plugin.errors import HAAError
from haa_plugin.models.registry import build_model
from haa_plugin.models.variants import VARIANTS
from haa_plugin.models.wrappers import as_model
from haa_plugin.torchreid_compat import api, dataset_registry
from haa_plugin.torchreid_compat.models import load_imagenet_weights


def _add_pypi_module_aliases() -> None:
    """Make ``from torchreid.utils import X`` work on the PyPI distribution, whose modules are ``torchreid.reid.*``.

    Every submodule needs an alias: importing one again would create a second dataset registry.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith("torchreid.reid."):
            sys.modules.setdefault(name.replace(".reid.", ".", 1), module)


def _patch_checkpoint_loader() -> None:
    """Decompress and migrate what ``load_pretrained_weights`` and ``resume_from_checkpoint`` read."""
    load_original = api.get_module("utils").load_checkpoint  # this public name stays unpatched

    @functools.wraps(load_original)
    def load_checkpoint(fpath: str) -> Any:
        content = load_original(fpath)
        if not isinstance(content, dict):
            return content
        if "format_version" in content:
            return file_format.upgrade_checkpoint(content)
        if "state_dict" in content:
            return content | file_format.upgrade_checkpoint({"state_dict": content["state_dict"]})
        return file_format.upgrade_checkpoint({"state_dict": content})["state_dict"]

    api.get_module("utils.torchtools").load_checkpoint = load_checkpoint


def _patch_unpickling() -> None:
    """Replace torchreid's calls of ``torch.load`` and ``model_zoo.load_url`` with safe ones that read old files."""

    def load_file(path: str, map_location: Any = None, **_: object) -> object:
        return unpickling.load_torch_file(path, map_location)  # ignores pickle_module, which disables weights_only

    patched_torch = ModuleType("torch")
    vars(patched_torch).update(load=load_file, __getattr__=functools.partial(getattr, torch))
    for name in ("utils.torchtools", "models.osnet", "models.osnet_ain"):
        api.get_module(name).torch = patched_torch
    for name, module in list(sys.modules.items()):
        if name.startswith("torchreid.models.") and "model_zoo" in vars(module):
            vars(module)["model_zoo"] = SimpleNamespace(load_url=load_imagenet_weights)


def _patch_engine_loss_check() -> None:
    """Reject a model that was built for the other built-in engine, which would misread its outputs."""
    engines = api.get_module("engine")
    register_original = engines.Engine.register_model
    losses_by_step = {
        engines.ImageSoftmaxEngine.forward_backward: "softmax",
        engines.ImageTripletEngine.forward_backward: "triplet",
    }

    @functools.wraps(register_original)
    def register_model(self: Any, name: str = "model", model: Any = None, optim: Any = None, sched: Any = None) -> None:
        if optim is not None and (loss := losses_by_step.get(type(self).forward_backward)):
            config = as_model(model).description
            if config.name and config.loss != loss:
                raise HAAError(f"torchreid's {loss} engine needs a model built with loss={loss!r}, not {config.loss!r}")
        register_original(self, name, model, optim, sched)

    engines.Engine.register_model = register_model


def _patch_data_parallel_resume() -> None:
    """Let ``resume_from_checkpoint`` load keys without ``module.`` into a ``DataParallel``."""
    resume_original = api.get_module("utils").resume_from_checkpoint

    @functools.wraps(resume_original)
    def resume_from_checkpoint(fpath: str, model: nn.Module, *arguments: object, **keywords: object) -> int:
        try:
            return resume_original(fpath, model, *arguments, **keywords)
        except RuntimeError:
            if not isinstance(model, nn.DataParallel):
                raise
        return resume_original(fpath, model.module, *arguments, **keywords)

    api.get_module("utils").resume_from_checkpoint = resume_from_checkpoint


def _register_models() -> None:
    for name in VARIANTS:
        api.register_model_builder(name, functools.partial(build_model, name))


_add_pypi_module_aliases()
_patch_checkpoint_loader()
_patch_unpickling()
_patch_engine_loss_check()
_patch_data_parallel_resume()
_register_models()
dataset_registry.register_builtin_datasets()
