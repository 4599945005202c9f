"""The Partial Matching Net (Iodice and Mikolajczyk 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from haa_plugin.layers.heads import BNNeck
from haa_plugin.models.reid_model import EncoderOutput, ModelComponents, ReIDModel
from haa_plugin.models.streams import Stream, merge_stripes


class PMN(ReIDModel):
    """One stream for the aligned image and one for its completion, fused stripe by stripe by a linear layer.

    Each fusion layer is initialized to the identity, so the joint stage starts from the separate stage's features.
    docs/method.md lists the departures from the paper.

    Args:
        components: The config, the aligned image's stream and the preprocessing models.
        completed_stream: The completed image's stream, with the same ``dims``.
    """

    has_two_stages = True

    def __init__(self, components: ModelComponents, *, completed_stream: Stream) -> None:
        super().__init__(components)
        self.completed_stream = completed_stream
        self.join = nn.ModuleList()
        for dim in self.stream.dims:
            projection = nn.Linear(2 * dim, 2 * dim, bias=False)
            nn.init.eye_(projection.weight)
            self.join.append(nn.Sequential(projection, BNNeck(2 * dim, 2 * dim)))

    def branch_dims(self) -> dict[str, Sequence[int]]:
        dims = self.stream.dims
        return {"fused": [2 * dim for dim in dims], "aligned": dims, "completed": dims}

    def compute_maps(self, images: Tensor) -> Tensor:
        return self.stream.compute_maps(self.preprocessor(images).aligned)

    def encode(self, images: Tensor, *, joined: bool = True) -> EncoderOutput:
        inputs = self.preprocessor(images)
        aligned = self.stream(inputs.aligned)
        completed = self.completed_stream(inputs.image)
        branches = {"aligned": aligned, "completed": completed}
        if joined:
            stripe_pairs = zip(aligned.identity, completed.identity, strict=True)
            stripes = [layer(torch.cat(pair, 1)) for layer, pair in zip(self.join, stripe_pairs, strict=True)]
            branches = {"fused": merge_stripes(stripes), **branches}
        return EncoderOutput(branches)
