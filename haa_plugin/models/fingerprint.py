"""Computing a model's fingerprint from its weights and configuration."""

import hashlib
import json

import torch
from torch import Tensor, nn

from haa_plugin.checkpoint import record
from haa_plugin.checkpoint.fingerprint import Fingerprint
from haa_plugin.models.backbones import Backbone
from haa_plugin.models.base import Model
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.hallucinator import Hallucinator


def compute_fingerprint(model: Model, config: ModelConfig) -> Fingerprint:
    """Hash everything that determines a model's features.

    Args:
        model: The model. Its identity classifiers are ignored.
        config: The model's configuration, with the input size and normalization that it is run with.

    Returns:
        A fingerprint that is equal only for models whose features are comparable.
    """
    weights_hash = _hash_weights(model)
    submodule_fields = [_get_hashed_fields(module) for module in model.modules() if module is not model]
    hashed_fields = [weights_hash, config.get_fingerprint_fields(), [fields for fields in submodule_fields if fields]]
    value = hashlib.sha256(json.dumps(hashed_fields, sort_keys=True).encode()).hexdigest()
    options = dict(config.options or {})
    return Fingerprint.from_weights_hash(value, weights_hash, config.input_size, config.normalization, options)


def _get_hashed_fields(module: nn.Module) -> object:
    """Return a submodule's settings that are not weights. For a third-party network, they are the only settings."""
    if isinstance(module, ReIDModel):
        return module.description.get_fingerprint_fields()
    if isinstance(module, Aligner):
        return module.get_fingerprint_fields()
    if isinstance(module, Hallucinator):
        return module.size
    if isinstance(module, Backbone):
        return module.rescale.double().round(decimals=4).tolist()
    if isinstance(module, nn.Conv2d):
        return module.stride
    return None


def _hash_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, value in model.state_dict().items():
        is_configuration = key.rpartition(".")[2] == record.KEY or key.endswith("backbone.rescale")
        if isinstance(value, Tensor) and not is_configuration and not key.startswith("classifier"):
            digest.update(key.encode())
            digest.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
