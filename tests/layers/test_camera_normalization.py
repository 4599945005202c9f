import torch
from scipy.linalg import fractional_matrix_power
from torch.nn import functional as F

from haa_plugin.layers.camera_normalization import CameraNormalization


def test_fit_projects_out_the_camera_direction():
    camera_means = torch.randn(2, 16)
    features = torch.randn(12, 16)
    layer = CameraNormalization(16)
    layer.fit(camera_means)
    direction = F.normalize(camera_means[0] - camera_means[1], dim=0)
    centered = features - camera_means.mean(0)
    torch.testing.assert_close(layer(features), F.normalize(centered - (centered @ direction)[:, None] * direction))


def test_fit_whitening_applies_the_inverse_square_root():
    features = torch.randn(12, 16)
    layer = CameraNormalization(16)
    layer.fit(torch.randn(2, 16))
    normalized = layer(features)
    covariance = normalized.T.cov()
    layer.fit_whitening(covariance, shrinkage=0.1)
    whitening = fractional_matrix_power(covariance + 0.1 * covariance.trace() * torch.eye(16), -0.5).real
    expected = F.normalize(normalized @ torch.tensor(whitening).float())
    torch.testing.assert_close(layer(features), expected, atol=1e-4, rtol=0)
