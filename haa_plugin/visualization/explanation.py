"""Images of a model's intermediate results for one input: joints, alignment, inpainting and attention."""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.inference.backends.pytorch import TorchBackend
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.image import read_image, resize_image
from haa_plugin.layers import boxes, pixels
from haa_plugin.models.haa import HAA
from haa_plugin.models.reid_model import ReIDModel
from haa_plugin.visualization import drawing
from haa_plugin.visualization.html import THUMBNAIL_SIZE


class ImageExplanation(NamedTuple):
    """What a model computed for one image."""

    panels: dict[str, np.ndarray]
    """(H, W, 3) uint8 thumbnails by caption."""
    fusion_weights: list[float]
    """The global and the head-shoulder weight, or an empty list for a model without fusion."""


def _to_thumbnail(batch: Tensor) -> np.ndarray:
    return pixels.to_arrays(F.interpolate(batch, THUMBNAIL_SIZE, mode="bilinear"))[0]


def explain_image(extractor: Extractor, path: str) -> ImageExplanation:
    """Draw the intermediate results of ``extractor``'s model.

    Args:
        extractor: Only the torch backend exposes intermediate results, and only for haa-plugin's own models.
        path: The image file.

    Returns:
        The input, and one panel for each stage that the model has.
    """
    backend = extractor.backend
    panels = {"query": resize_image(read_image(path), THUMBNAIL_SIZE)}
    if not isinstance(backend, TorchBackend) or not isinstance(model := backend.model, ReIDModel):
        return ImageExplanation(panels, [])
    image = next(extractor.read(path))
    with backend.autocast():
        prepared = model.preprocessor(image)
        if model.aligner:
            points, confidence = (values[0].cpu().numpy() for values in model.aligner.detect_joints(prepared.exposed))
            panels["joints"] = drawing.draw_joints(panels["query"], points, confidence)
            panels["aligned"] = _to_thumbnail(prepared.aligned)
        if model.hallucinator:
            panels["completed"] = drawing.mark_as_generated(_to_thumbnail(prepared.image))
        if not isinstance(model, HAA):
            return ImageExplanation(panels, [])
        explanation = model.explain(image)
    panels["head-shoulder box"] = drawing.draw_box(_to_thumbnail(prepared.image), explanation.boxes[0].cpu().numpy())
    crop_size = (THUMBNAIL_SIZE[1], THUMBNAIL_SIZE[1])
    crop = pixels.to_arrays(boxes.crop_images(prepared.image, explanation.boxes, crop_size))[0]
    panels["attention"] = np.vstack([crop, drawing.draw_heatmap(crop, explanation.attention[0].cpu().numpy())])
    return ImageExplanation(panels, explanation.weights[0].tolist())
