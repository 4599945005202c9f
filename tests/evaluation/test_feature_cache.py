import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

import haa_plugin
from haa_plugin.evaluation import feature_cache
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.io.discovery import list_images


def test_feature_cache_extracts_once_and_preserves_order(monkeypatch):
    monkeypatch.setattr(feature_cache, "CHUNK_SIZE", 4)
    calls = []

    def extract_features(paths):
        calls.append(paths)
        column = torch.tensor([[float(path)] for path in paths])
        return {"feature": column, "repeated": column.repeat(1, 2)}

    cache = FeatureCache(extract_features, 2)
    first = cache(list("1234567"))
    second = cache(list("8828"))
    assert first["feature"].flatten().tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert second["repeated"].tolist() == [[8, 8], [8, 8], [2, 2], [8, 8]]
    assert calls == [list("1234"), list("567"), ["8"]]


def test_feature_cache_averages_with_the_flipped_image(run_directory, dataset_root):
    extractor = haa_plugin.Extractor(run_directory / "model.pth", precision="fp32")
    paths = [str(path) for path in list_images(dataset_root / "drawn_people/query")]
    expected = F.normalize(extractor(paths) + extractor([ImageOps.mirror(Image.open(path)) for path in paths]))
    actual = FeatureCache.from_extractor(extractor, flip=True)(paths)["feature"]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
