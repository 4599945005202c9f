import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from haa_plugin.adaptation.clustering import Clusters, assign_pseudo_labels, compute_within_identity_covariance
from haa_plugin.adaptation.unlabeled_dataset import UnlabeledDataset


@pytest.mark.parametrize("tracklet_length", [1, 4])
def test_pseudo_labels_recover_identities_across_cameras(tracklet_length):
    pids = torch.arange(40).repeat_interleave(12)
    cameras = torch.arange(480) // 4 % 3
    features = torch.randn(40, 64)[pids] + 2 * torch.randn(3, 64)[cameras] + 0.4 * torch.randn(480, 64)
    dataset = UnlabeledDataset([""] * 480, cameras, torch.arange(480) // tracklet_length)
    clusters = assign_pseudo_labels(F.normalize(features), dataset)
    assert adjusted_rand_score(3 * pids + cameras, clusters.labels) > 0.8
    cluster_pids = torch.stack([pids[clusters.labels == label][0] for label in range(len(clusters.cameras))])
    is_linked = clusters.partners >= 0
    assert is_linked.float().mean() > 0.8
    assert (cluster_pids[clusters.partners] == cluster_pids[:, None])[is_linked].float().mean() > 0.95


def test_within_identity_covariance_adds_cluster_and_link_terms():
    features = torch.randn(12, 16)
    labels = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2, 2, -1, -1])
    clusters = Clusters(labels, torch.tensor([0, 0, 1]), torch.tensor([[0, 2], [1, -1], [0, 2]]))
    centroids = [features[labels == label].mean(0) for label in range(3)]
    residuals = [features[index] - centroids[labels[index]] for index in range(10)]
    link = centroids[0] - centroids[2]
    expected = sum(torch.outer(residual, residual) for residual in residuals) / 10 + torch.outer(link, link) / 2
    torch.testing.assert_close(compute_within_identity_covariance(features, clusters), expected)
