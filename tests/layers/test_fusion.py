import torch

from haa_plugin.layers.fusion import AdaptiveFusion, FixedFusion


def test_adaptive_fusion_starts_at_head_weight():
    output = AdaptiveFusion(6, 0.4)(torch.randn(5, 6), torch.randn(5, 3))
    torch.testing.assert_close(output.weights, torch.tensor([[0.6, 0.4]] * 5))


def test_adaptive_fusion_matches_equation_6():
    fusion = AdaptiveFusion(6, 0.4)
    torch.nn.init.normal_(fusion.gate.weight)
    global_features = torch.randn(5, 6)
    head_features = 100 * torch.randn(5, 3)
    output = fusion(global_features, head_features)
    assert output.clothing_logits.shape == (5, 2)
    assert output.weights[:, 1].std() > 0
    for actual, (w1, w2), f_g, f_h in zip(output.feature, output.weights, global_features, head_features, strict=True):
        expected = torch.cat([w1 * f_g / f_g.norm(), w2 * f_h / f_h.norm()])
        torch.testing.assert_close(actual, expected / expected.norm())


def test_fixed_fusion_ignores_the_input_norms():
    feature = FixedFusion(0.5)(torch.randn(5, 6), 100 * torch.randn(5, 3)).feature
    torch.testing.assert_close(feature[:, :6].norm(dim=1), feature[:, 6:].norm(dim=1))
