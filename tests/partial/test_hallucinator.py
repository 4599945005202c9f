import torch

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.layers import boxes
from haa_plugin.partial.hallucinator import Hallucinator


def test_hallucinator_changes_only_unobserved_pixels(images):
    mask = boxes.compute_coverage(torch.tensor([[0.25, 0.125, 0.75, 0.625]] * 4), (128, 64))
    completed = load_auxiliary_model("hallucinator", Hallucinator)(images * mask, mask)
    is_observed = mask.bool().expand_as(images)
    assert torch.equal(completed[is_observed], images[is_observed])
    assert completed[~is_observed].abs().mean() > 0.05
