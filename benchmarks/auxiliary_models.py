"""Evaluate the auxiliary models on Market-1501's test identities, as their cards report.

``python benchmarks/auxiliary_models.py KEYPOINTS.csv``, with the keypoints of the gallery and ``HAA_DATA`` set.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.config.resolver import get_default_root
from haa_plugin.datasets import benchmarks
from haa_plugin.datasets.annotations import KeypointDataset, read_annotations, read_unlabeled_images
from haa_plugin.datasets.synthetic.renderer import generate_synthetic_images
from haa_plugin.errors import HAAError
from haa_plugin.layers import boxes, pixels
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.skeleton import Joints
from haa_plugin.training.tasks.auxiliary import iterate_chunks
from haa_plugin.training.tasks.inpainting import HallucinatorTask
from haa_plugin.training.tasks.localizer import LocalizerTask
from haa_plugin.transforms import crops

CPU = torch.device("cpu")


def print_scores(title: str, scores: dict[str, float]) -> None:
    print(f"{title}: " + "  ".join(f"{name} {value:.3f}" for name, value in scores.items()), flush=True)


def evaluate_alignment(data: KeypointDataset, method: str) -> dict[str, float]:
    """Return the mean IoU of ``aligner.locate`` with the true crop. ``true joints`` fits the annotated keypoints."""
    aligner = Aligner("box" if method == "box" else "joints")
    rng = np.random.default_rng(1)
    ious = {}
    for batch in iterate_chunks(data, 64):
        for name, target_boxes in crops.sample_evaluation_boxes(len(batch), rng).items():
            crop_boxes = crops.round_boxes(target_boxes, batch.images)
            images = pixels.normalize_pixels(crops.render_crops(batch.images, crop_boxes, (256, 128)))
            true_boxes = torch.from_numpy(crop_boxes).float()
            ground_truth = {}
            if method == "true joints":
                joints = Joints(boxes.to_crop_coordinates(batch.joints.points, true_boxes), batch.joints.confidence)
                ground_truth = {
                    "joints": joints,
                    "aspect": boxes.get_sizes(true_boxes)[:, 0] / boxes.get_sizes(true_boxes)[:, 1],
                }
            ious.setdefault(name, []).append(boxes.compute_iou(aligner.locate(images, **ground_truth), true_boxes))
    return {name: torch.cat(values).mean().item() for name, values in ious.items()}


def main() -> None:
    root = Path(get_default_root())
    synthetic = generate_synthetic_images(500, seed=12345)
    market = benchmarks.read_market1501(root)
    gallery = read_annotations(sys.argv[1], Path(market.gallery[0].path).parent, keypoints=True)
    gallery = gallery[[index for index, pid in enumerate(gallery.pids) if int(pid) > 0]]
    localizer = LocalizerTask(CPU)
    localizer.network.eval()
    print_scores(f"Localizer, {gallery.has_box.sum()} gallery images", localizer.score(gallery))
    print_scores("Localizer, synthetic pedestrians", localizer.score(synthetic))

    queries = {
        "Market-1501 queries": read_unlabeled_images([Path(sample.path) for sample in market.query]),
        "synthetic pedestrians": synthetic,
    }
    try:
        queries["CUHK03 queries"] = read_unlabeled_images(
            [Path(sample.path) for sample in benchmarks.read_cuhk03_np(root).query]
        )
    except HAAError:
        print("CUHK03 is not under the root")
    for title, data in queries.items():
        for method in ("box", "joints"):
            print_scores(f"Alignment by {method}, {len(data)} {title}", evaluate_alignment(data, method))
    print_scores(
        "Alignment by true joints, every 20th gallery image",
        evaluate_alignment(gallery[range(0, len(gallery), 20)], "true joints"),
    )

    hallucinator = HallucinatorTask(CPU)
    hallucinator.model = load_auxiliary_model("hallucinator", type(hallucinator.model))
    hallucinator.prepare(read_unlabeled_images([Path(sample.path) for sample in market.train]))
    print_scores("Hallucinator, Market-1501 queries", hallucinator.score(queries["Market-1501 queries"]))


if __name__ == "__main__":
    main()
