"""Re-identification of people in black clothes, in low light or only partly in view. Importing it extends torchreid.

Public names are imported lazily. torchreid is patched now if it is already imported, and otherwise on its import.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

import wrapt

if TYPE_CHECKING:
    from haa_plugin.errors import HAAError as HAAError
    from haa_plugin.inference.extractor import Extractor as Extractor
    from haa_plugin.metrics.retrieval import evaluate as evaluate
    from haa_plugin.models.registry import build_model as build_model
    from haa_plugin.models.registry import register_model as register_model
    from haa_plugin.models.serialization import load_model as load_model
    from haa_plugin.models.serialization import save_model as save_model
    from haa_plugin.models.wrappers import PartialPreprocessor as PartialPreprocessor
    from haa_plugin.pipelines.adapt import adapt as adapt
    from haa_plugin.pipelines.train import train as train
    from haa_plugin.search.association import link_tracklets as link_tracklets
    from haa_plugin.search.gallery import Gallery as Gallery
    from haa_plugin.torchreid_compat.dataset_registry import register_dataset as register_dataset
    from haa_plugin.torchreid_compat.engine import HAAEngine as HAAEngine
    from haa_plugin.training.losses.reid import Loss as Loss
    from haa_plugin.transforms.augmentation import Augmentation as Augmentation
    from haa_plugin.verification.calibration import Calibration as Calibration
    from haa_plugin.verification.calibration import calibrate as calibrate

__version__ = "0.3.0"
_LAZY_IMPORTS = {
    "Augmentation": "transforms.augmentation",
    "Calibration": "verification.calibration",
    "Extractor": "inference.extractor",
    "Gallery": "search.gallery",
    "HAAEngine": "torchreid_compat.engine",
    "HAAError": "errors",
    "Loss": "training.losses.reid",
    "PartialPreprocessor": "models.wrappers",
    "adapt": "pipelines.adapt",
    "build_model": "models.registry",
    "calibrate": "verification.calibration",
    "evaluate": "metrics.retrieval",
    "link_tracklets": "search.association",
    "load_model": "models.serialization",
    "register_dataset": "torchreid_compat.dataset_registry",
    "register_model": "models.registry",
    "save_model": "models.serialization",
    "train": "pipelines.train",
}
__all__ = list(_LAZY_IMPORTS)


def __getattr__(name: str) -> object:
    if name in _LAZY_IMPORTS:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)
    if not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_IMPORTS]


wrapt.register_post_import_hook(lambda _: importlib.import_module(f"{__name__}.torchreid_compat.patches"), "torchreid")
