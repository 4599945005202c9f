"""The registered model names and their options."""

from haa_plugin.errors import require_choice
from haa_plugin.models.config import ModelConfig
from haa_plugin.models.options import HAAOptions, Options, PMNOptions
from haa_plugin.torchreid_compat import api

DEFAULT_INPUT_SIZE = (384, 128)


def _define_builtin_variants() -> dict[str, Options]:
    small_crop = {"head_crop": (0.25, 1.0)}
    mgn = {"stream": "mgn", "dim": 256, "global_pooling": "gem"}
    pcb = {"stream": "pcb", "dim": 256}
    resnet18 = {"backbone": "resnet18.tv_in1k", "dim": 512, "global_pooling": "gem"}
    light = resnet18 | small_crop | {"stripe_dim": 256}
    dinov2 = {"backbone": "vit_small_patch14_dinov2.lvd142m", "stream": "tokens", "dim": 384}
    haa_dinov2 = dinov2 | {"head_crop": (0.25, 0.8), "stripe_dim": 128, "pooling": "gap"}
    aligned = {"alignment": "box"}
    visibility_aware = {
        "brighten": True,
        "alignment": "box",
        "localizer": "joints",
        "fusion": "visibility",
        "head_weight": 0.3,
    }
    small = haa_dinov2 | visibility_aware | {"share_backbone": True, "working_size": (168, 70)}
    base = small | {"working_size": (224, 98)}
    return {
        **dict.fromkeys(("haa_small", "haa_small_v2"), HAAOptions.from_dict(small)),
        "haa_small_v1": HAAOptions.from_dict(small | {"head_weight": 0.35}),
        **dict.fromkeys(("haa_base", "haa_base_v2", "haa_base_v1"), HAAOptions.from_dict(base)),
        "resnet50_global": Options(),
        "resnet18_global": Options.from_dict(resnet18),
        "dinov2_global": Options.from_dict(dinov2),
        "mgn": Options.from_dict(mgn),
        "pcb": Options.from_dict(pcb),
        "haa_resnet50": HAAOptions(),
        "haa_mgn": HAAOptions.from_dict(mgn),
        "haa_resnet50_fast": HAAOptions.from_dict(small_crop),
        "haa_mgn_fast": HAAOptions.from_dict(mgn | small_crop),
        "haa_resnet18": HAAOptions.from_dict(light),
        "haa_osnet_x1_0": HAAOptions.from_dict(light | {"backbone": "osnet_x1_0"}),
        "haa_dinov2": HAAOptions.from_dict(haa_dinov2),
        "aligned_pcb": Options.from_dict(pcb | aligned),
        "aligned_resnet50": Options.from_dict(aligned),
        "aligned_haa_mgn": HAAOptions.from_dict(mgn | aligned),
        "pmn_pcb": PMNOptions.from_dict(pcb),
        "pmn_resnet50": PMNOptions(),
    }


VARIANTS = _define_builtin_variants()


def get_default_config(name: str) -> ModelConfig:
    """Return the default config of a registered model.

    Args:
        name: A key of ``VARIANTS``, or the name of a model that is built into torchreid.

    Returns:
        The config.

    Raises:
        HAAError: If no model has that name.
    """
    if options := VARIANTS.get(name):
        return ModelConfig(name=name, options=options, input_size=options.working_size or DEFAULT_INPUT_SIZE)
    require_choice("model", name, api.MODELS)
    return ModelConfig(name=name)
