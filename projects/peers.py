"""Third-party trained models, for measurement only. Their files are in the directory that ``HAA_PEERS`` names."""

import os
from pathlib import Path

from haa_plugin import Extractor, HAAError
from haa_plugin.evaluation.feature_cache import FeatureCache


def load_feature_store(file_name: str) -> FeatureCache:
    """Load one of torchreid's ``osnet_x0_25`` files, or Intel's OpenVINO ``.xml``. Both run in float32, at 256x128."""
    path = Path(os.environ.get("HAA_PEERS", ""), file_name)
    if not path.is_file():
        raise HAAError(f"{path}: no such file; get it from its publisher, and set HAA_PEERS to its directory")
    if path.suffix == ".xml":
        return FeatureCache.from_extractor(Extractor(f"{path}#bgr,0-255", precision="fp32", progress=True))
    return FeatureCache.from_extractor(Extractor(path, name="osnet_x0_25", precision="fp32", progress=True))
