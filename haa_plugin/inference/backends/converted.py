"""The backend of a torch model that was converted for ONNX Runtime or OpenVINO."""

import numpy as np

from haa_plugin.errors import HAAError
from haa_plugin.inference.backends.base import Backend
from haa_plugin.inference.backends.model_info import ModelInfo
from haa_plugin.inference.backends.runtimes import Runtime

CONVERTER_VERSION = 2
"""Part of the cache key. Increment it when a change to the source changes a converted graph or the cache's layout."""


class ConversionError(HAAError):
    """Raised when a model runs in torch but was not converted. The cause may be transient."""


class UnsupportedModelError(ConversionError):
    """Raised when a conversion fails for a reason that is certain to recur with the same libraries."""


class CachedConversionError(ConversionError):
    """Raised when the cache records an earlier :class:`UnsupportedModelError`."""


class ConvertedBackend(Backend):
    """Runs a converted graph. It holds the graph in memory, so it does not depend on the cache once it is loaded.

    Args:
        runtime: The loaded graph, with one output per branch.
        model_info: The metadata of the model that was converted.
    """

    def __init__(self, runtime: Runtime, model_info: ModelInfo) -> None:
        self.runtime = runtime
        self.name = runtime.name
        self.precision = runtime.precision
        self.model_info = model_info

    def compute_features(self, images: np.ndarray) -> dict[str, np.ndarray]:
        return self.runtime.run(images)
