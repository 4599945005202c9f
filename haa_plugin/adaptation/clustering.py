"""Pseudo-labels: clustering within each camera, where appearance is stable, then linking across cameras."""

from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset, compute_group_means
from haa_plugin.inference.pooling import pool_features
from haa_plugin.metrics.rerank import build_jaccard_graph

RATIO_TEST_THRESHOLD = 0.975
"""Two clusters are linked if their distance is below this fraction of the distance to either's second nearest."""


class _DBSCANParameters(NamedTuple):
    radius: float
    k1: int
    k2: int
    min_samples: int


_IMAGE_PARAMETERS = _DBSCANParameters(radius=0.5, k1=10, k2=3, min_samples=3)
_TRACKLET_PARAMETERS = _DBSCANParameters(radius=0.3, k1=3, k2=1, min_samples=2)
"""An identity has fewer tracklets than images, and so fewer neighbors."""


class Clusters(NamedTuple):
    """K single-camera clusters of N images. The field names are keys of the adaptation checkpoint."""

    labels: Tensor
    """(N,): each image's cluster, or -1 for an outlier."""
    cameras: Tensor
    """(K,): each cluster's camera."""
    partners: Tensor
    """(K, cameras) cross-camera links: the same identity's cluster in each camera (itself in its own), or -1."""


def assign_pseudo_labels(features: Tensor, dataset: UnlabeledDataset) -> Clusters:
    """Cluster each camera's tracklets, and link the clusters across cameras. A tracklet is never split.

    Args:
        features: (N, D) L2-normalized CPU features of ``dataset``'s images.
        dataset: The images' cameras and tracklets.

    Returns:
        The clusters, of which there may be none.
    """
    camera_means = dataset.compute_camera_means(features)
    tracklet_features = _pool_groups(F.normalize(features - camera_means[dataset.cameras]), dataset.tracklets)
    tracklet_lengths = dataset.tracklets.bincount()
    tracklet_cameras = dataset.tracklet_cameras
    labels = torch.full_like(tracklet_cameras, -1)
    camera_by_cluster: list[int] = []
    for camera in range(len(camera_means)):
        in_camera = tracklet_cameras == camera
        tracklet_features[in_camera] = _apply_whitening(tracklet_features[in_camera])
        camera_labels = _cluster_camera(tracklet_features[in_camera], tracklet_lengths[in_camera])
        labels[in_camera] = camera_labels.where(camera_labels < 0, camera_labels + len(camera_by_cluster))
        camera_by_cluster += [camera] * int(camera_labels.max() + 1)
    cluster_cameras = torch.tensor(camera_by_cluster, dtype=torch.long)
    is_inlier = labels >= 0
    centroids = (
        _pool_groups(tracklet_features[is_inlier], labels[is_inlier]) if camera_by_cluster else tracklet_features[:0]
    )
    links = _link_clusters(centroids, cluster_cameras, len(camera_means))
    return Clusters(labels[dataset.tracklets], cluster_cameras, links)


def compute_within_identity_covariance(features: Tensor, clusters: Clusters) -> Tensor:
    """Estimate the (D, D) covariance of one identity's (N, D) ``features``.

    It is the sum of the covariance within clusters and the covariance between linked clusters.
    """
    is_inlier = clusters.labels >= 0
    inliers = features[is_inlier]
    labels = clusters.labels[is_inlier]
    centroids = compute_group_means(inliers, labels)
    sources, cameras = (clusters.partners > torch.arange(len(centroids))[:, None]).nonzero().T  # each link once
    within = inliers - centroids[labels]
    between = centroids[sources] - centroids[clusters.partners[sources, cameras]]
    return within.T @ within / len(within) + between.T @ between / max(1, 2 * len(between))


def _pool_groups(features: Tensor, group_ids: Tensor) -> Tensor:
    return torch.from_numpy(pool_features(features.numpy(), group_ids.numpy()))


def _apply_whitening(features: Tensor) -> Tensor:
    """Attenuate a camera's directions of highest variance, such as pose and light. Fewer rows give more shrinkage."""
    left_vectors, singular_values, right_vectors = torch.linalg.svd(features, full_matrices=False)
    variances = singular_values.square()
    shrinkage = variances.sum() * max(2 / len(features), 1 / features.shape[1]) + 1e-12
    return F.normalize(left_vectors * (singular_values / (variances + shrinkage).sqrt()) @ right_vectors)


def _cluster_camera(features: Tensor, tracklet_lengths: Tensor) -> Tensor:
    """Run DBSCAN on the Jaccard distance, as Cluster Contrast does. A multi-frame outlier becomes its own cluster."""
    from sklearn.cluster import DBSCAN

    radius, k1, k2, min_samples = _TRACKLET_PARAMETERS if tracklet_lengths.float().median() > 1 else _IMAGE_PARAMETERS
    labels = torch.full((len(features),), -1)
    if len(features) > 2 * k1:
        graph = build_jaccard_graph(features, radius, k1, k2)
        labels = torch.from_numpy(DBSCAN(radius, min_samples=min_samples, metric="precomputed").fit_predict(graph))
    is_singleton = (labels < 0) & (tracklet_lengths > 1)
    labels[is_singleton] = labels.max() + 1 + torch.arange(int(is_singleton.sum()))
    return labels


def _link_clusters(centroids: Tensor, cameras: Tensor, camera_count: int) -> Tensor:
    """Link the mutual nearest neighbors of each camera pair that pass the ratio test."""
    links = torch.full((len(centroids), camera_count), -1)
    links.scatter_(1, cameras[:, None], torch.arange(len(centroids))[:, None])
    cluster_ids = [(cameras == camera).nonzero()[:, 0] for camera in range(camera_count)]
    eligible_cameras = [camera for camera in range(camera_count) if len(cluster_ids[camera]) > 1]
    for source_camera, target_camera in combinations(eligible_cameras, 2):
        distances = torch.cdist(centroids[cluster_ids[source_camera]], centroids[cluster_ids[target_camera]])
        nearest_distances, nearest_indices = distances.topk(2, largest=False)
        second_by_target = distances.topk(2, 0, largest=False).values[1]
        second_distances = nearest_distances[:, 1].minimum(second_by_target[nearest_indices[:, 0]])
        is_linked = nearest_distances[:, 0] < RATIO_TEST_THRESHOLD * second_distances
        sources = cluster_ids[source_camera][is_linked]
        targets = cluster_ids[target_camera][nearest_indices[is_linked, 0]]
        links[sources, target_camera] = targets
        links[targets, source_camera] = sources
    return links
