"""The distance metric that evaluation and search share."""

from collections.abc import Iterator
from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from haa_plugin.metrics import distances
from haa_plugin.metrics.distances import TensorLike
from haa_plugin.metrics.rerank import iterate_reranked_blocks
from haa_plugin.utils.validation import FrozenConfig

MetricName = Literal["euclidean", "cosine"]


class DistanceMetric(FrozenConfig):
    """Euclidean distance, optionally between L2-normalized features (``cosine``) and optionally re-ranked."""

    metric: MetricName = "euclidean"
    rerank: bool = False

    def prepare_features(self, query: TensorLike, gallery: TensorLike) -> tuple[Tensor, Tensor]:
        """Validate (Q, D) and (G, D) features, and L2-normalize them if the metric is ``cosine``.

        Raises:
            HAAError: A matrix is empty, not 2-D or not finite, or the two differ in D.
        """
        if self.metric == "cosine":
            query = F.normalize(distances.as_tensor(query), dim=-1)
            gallery = F.normalize(distances.as_tensor(gallery), dim=-1)
        return distances.as_features(query, gallery)

    def iterate_blocks(self, query: TensorLike, gallery: TensorLike) -> Iterator[Tensor]:
        """Yield consecutive row blocks of a (Q, G) matrix that is monotonic in the distance.

        Args:
            query: (Q, D) features.
            gallery: (G, D) features.
        """
        query, gallery = self.prepare_features(query, gallery)
        return (
            iterate_reranked_blocks(query, gallery)
            if self.rerank
            else distances.iterate_distance_blocks(query, gallery)
        )

    def iterate_rankings(self, query: TensorLike, gallery: TensorLike) -> Iterator[Tensor]:
        """Yield, for each of the (Q, D) queries, the (G,) gallery indices from the nearest to the farthest."""
        for block in self.iterate_blocks(query, gallery):
            yield from (row.argsort(stable=True) for row in block)

    def compute_query_distances(self, query: Tensor, gallery: Tensor) -> Tensor:
        """Compute the (G,) distances from one (D,) query, without the rounding error of a matrix product."""
        if self.rerank:
            return next(self.iterate_blocks(query[None], gallery))[0]
        query, gallery = self.prepare_features(query[None], gallery)
        return (gallery - query).norm(dim=1)
