"""The built-in losses on a model's outputs."""

import math

import pytest
import torch

from haa_plugin import HAAError
from haa_plugin.layers import pixels
from haa_plugin.training.batches import Batch
from haa_plugin.training.losses.objective import Objective
from haa_plugin.training.losses.reid import CircleLoss, ClothingLoss, IdentityLoss, TripletLoss
from haa_plugin.utils.precision import autocast

PIDS = torch.tensor([0, 0, 1, 1])


def build_losses(has_gate):
    return [IdentityLoss(cosine_margin=0.2), TripletLoss(), CircleLoss(), *([ClothingLoss()] if has_gate else [])]


@pytest.mark.parametrize("name", ["haa_resnet18", "pcb"])
def test_cosface_matches_paper_equation_on_every_head(name, build_tiny_model, images):
    model = build_tiny_model(name, 3)
    pids = torch.arange(len(images)) % 3
    loss = Objective(model, [IdentityLoss(smoothing=0, cosine_margin=0.2)])(Batch(images, pids, pids, pids))["loss"]
    expected = 0
    for branch in model.compute_outputs(images).branches.values():
        for classifier, features in branch.heads:
            for feature, pid in zip(features, pids.tolist(), strict=True):
                cosines = torch.cosine_similarity(feature, classifier.weight, 1).tolist()
                target = math.exp(32 * (cosines.pop(pid) - 0.2))
                probability = target / (target + sum(math.exp(32 * cosine) for cosine in cosines))
                expected -= math.log(probability) / len(pids) / len(branch.heads)
    assert loss.item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["aligned_haa_mgn", "pmn_pcb"])
def test_objective_is_finite_on_identical_black_images(name, dtype, build_tiny_model):
    objective = Objective(build_tiny_model(name, 2, brighten=True), build_losses(name == "aligned_haa_mgn"))
    black_images = pixels.normalize_pixels(torch.zeros(4, 3, 64, 32))
    with autocast(black_images.device, dtype):
        terms = objective(Batch(black_images, PIDS, PIDS, PIDS, PIDS))
    assert all(term.isfinite() for term in terms.values())


def test_objective_compiles_as_one_graph(build_tiny_model, images):
    objective = Objective(build_tiny_model("haa_resnet18", 2, brighten=True, alignment="box"), build_losses(True))
    batch = Batch(images, PIDS, PIDS, PIDS, PIDS)
    torch.testing.assert_close(torch.compile(objective, backend="eager", fullgraph=True)(batch), objective(batch))


def test_objective_rejects_duplicate_names(build_tiny_model):
    with pytest.raises(HAAError, match="two terms of the objective are named 'circle'"):
        Objective(build_tiny_model("resnet18_global"), [CircleLoss(), CircleLoss()])
