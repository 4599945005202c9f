"""Builds a model from its config. This is the only module that translates options into constructor arguments."""

from collections.abc import Collection
from typing import cast

from torch import nn

from haa_plugin.checkpoint.auxiliary import load_auxiliary_model
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike
from haa_plugin.layers.camera_normalization import CameraNormalization
from haa_plugin.layers.fusion import AdaptiveFusion, FixedFusion, Fusion, VisibilityFusion
from haa_plugin.layers.localizer import Localizer
from haa_plugin.layers.lora import apply_lora
from haa_plugin.models.backbones import Backbone, build_backbone
from haa_plugin.models.base import Model
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.haa import HAA
from haa_plugin.models.options import HAAOptions, Options, PMNOptions
from haa_plugin.models.pmn import PMN
from haa_plugin.models.reid_model import ModelComponents, ReIDModel
from haa_plugin.models.streams import HeadShoulderStream, MGNStream, Stream, StripeStream, TokenStream
from haa_plugin.models.wrappers import TorchreidModel
from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.hallucinator import Hallucinator
from haa_plugin.torchreid_compat.models import build_torchreid_model

PCB_STRIPE_COUNT = 6


def build_from_config(
    config: ModelConfig,
    *,
    pretrained: bool,
    explicit_options: Collection[str] = (),
    torchreid_weights: PathLike | None = None,
) -> Model:
    """Build the model that ``config`` specifies.

    Args:
        config: The model config. One without options names a torchreid model.
        pretrained: Whether to load pretrained backbone weights.
        explicit_options: The names of the options that the user set.
        torchreid_weights: ``backbone_weights`` for a torchreid model.

    Returns:
        The model, on the CPU.

    Raises:
        HAAError: An option does not suit the backbone, or a weights file cannot be loaded.
    """
    options = config.options
    if options is None:
        network = build_torchreid_model(
            config.name,
            num_classes=config.num_classes,
            loss=config.loss,
            pretrained=pretrained,
            weights=torchreid_weights,
        )
        return TorchreidModel(network, config)
    stream = _build_stream(options, pretrained)
    if "last_stride" in explicit_options and options.last_stride != 1 and not stream.backbone.is_resnet:
        raise HAAError(f"last_stride has no effect: it requires a ResNet backbone, got {options.backbone}")
    aligner = None if options.alignment == "none" else Aligner(options.alignment, weights=options.joints_weights)
    hallucinator = _build_hallucinator(config) if options.hallucinate else None
    config = config.replace(hallucinator=hallucinator.options if hallucinator else None)
    components = ModelComponents(config, stream, aligner, hallucinator, explicit_options)
    model: ReIDModel
    if isinstance(options, HAAOptions):
        model = _build_haa(components, options, pretrained)
    elif isinstance(options, PMNOptions):
        model = PMN(components, completed_stream=_build_stream(options, pretrained))
    else:
        model = ReIDModel(components)
    if options.centred:
        model.centring = CameraNormalization(sum(model.branch_dims()[options.output]))
    model.reset_classifier(config.num_classes, config.loss)
    return model


def _build_backbone(options: Options, pretrained: bool, last_stride: int) -> Backbone:
    backbone = build_backbone(options.backbone, pretrained=pretrained, weights=options.backbone_weights)
    if last_stride == 1 and backbone.is_resnet:
        backbone.remove_last_stride()
    if options.depth:
        backbone.truncate_blocks(options.depth)
    if options.adapter_rank:
        if not any(isinstance(layer, nn.Linear) for layer in backbone.modules()):
            raise HAAError(f"adapter_rank requires a backbone with linear layers, got {options.backbone}")
        apply_lora(backbone.net, options.adapter_rank)
    return backbone


def _build_stream(options: Options, pretrained: bool) -> Stream:
    if options.stream == "mgn":  # MGN sets each branch's stride itself
        backbone = _build_backbone(options, pretrained, last_stride=2)
        return MGNStream(backbone, dim=options.dim, pooling=options.global_pooling)
    backbone = _build_backbone(options, pretrained, options.last_stride)
    if options.stream == "tokens":
        return TokenStream(backbone, dim=options.dim, pooling=options.global_pooling)
    stripe_count = PCB_STRIPE_COUNT if options.stream == "pcb" else 1
    return StripeStream(backbone, dim=options.dim, stripe_count=stripe_count, pooling=options.global_pooling)


def _build_hallucinator(config: ModelConfig) -> Hallucinator:
    source = cast(Options, config.options).hallucinator_weights
    if config.hallucinator and not source:  # a stored model, whose weights are about to be loaded
        return Hallucinator(**dict(config.hallucinator)).requires_grad_(False).eval()
    return load_auxiliary_model("hallucinator", Hallucinator, source)


def _build_localizer(options: HAAOptions) -> Localizer | None:
    if options.localizer == "hll":
        return load_auxiliary_model("localizer", Localizer, options.localizer_weights)
    if options.localizer == "fixed":
        return Localizer().eval()
    return None


def _build_fusion(options: HAAOptions, global_dim: int) -> Fusion:
    if options.fusion == "adaptive":
        return AdaptiveFusion(global_dim, options.head_weight)
    if options.fusion == "visibility":
        return VisibilityFusion(options.head_weight)
    return FixedFusion(0.5 if options.fusion == "concat" else options.head_weight)


def _build_haa(components: ModelComponents, options: HAAOptions, pretrained: bool) -> HAA:
    if options.share_backbone:
        backbone = components.stream.backbone
        if any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()):
            raise HAAError(
                f"share_backbone requires a backbone without BatchNorm, got {options.backbone}: "
                "bodies and heads would mix in its BatchNorm statistics"
            )
    else:
        backbone = _build_backbone(options, pretrained, options.last_stride)
    localizer = _build_localizer(options)
    head_stream = HeadShoulderStream(
        backbone, dim=options.stripe_dim, pooling=options.pooling, is_backbone_shared=options.share_backbone
    )
    fusion = _build_fusion(options, sum(components.stream.dims))
    return HAA(components, localizer=localizer, head_stream=head_stream, fusion=fusion)
