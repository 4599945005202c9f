"""The packaged recipe that supplies a model's defaults when no config file is given."""

from haa_plugin.models.config import ModelConfig
from haa_plugin.models.options import Options
from haa_plugin.models.variants import VARIANTS

FINETUNE_RECIPE = "base/finetune"
TORCHREID_RECIPE = "base/host"
TRANSFORMER_RECIPE = "base/transformer"
BACKBONE_RECIPES = {
    "resnet18": "base/cpu",
    "resnet18d": "base/cpu",
    "vit_small_patch14_dinov2": TRANSFORMER_RECIPE,
    "vit_base_patch14_dinov2": TRANSFORMER_RECIPE,
    "vit_large_patch14_dinov2": TRANSFORMER_RECIPE,
    "vit_giant_patch14_dinov2": TRANSFORMER_RECIPE,
    "vit_small_patch14_reg4_dinov2": TRANSFORMER_RECIPE,
    "vit_base_patch14_reg4_dinov2": TRANSFORMER_RECIPE,
    "vit_large_patch14_reg4_dinov2": TRANSFORMER_RECIPE,
    "vit_giant_patch14_reg4_dinov2": TRANSFORMER_RECIPE,
}
"""The backbone architectures that have a recipe of their own, by their exact timm name."""


def select_recipe(model: ModelConfig, options: Options | None) -> str:
    """Return the name of the default recipe.

    The recipe is the named model's, whatever options are overridden, except that a transformer backbone always takes
    its own: the CNN recipes' learning rates would destroy its pretrained weights.

    Args:
        model: The model, before any option is overridden.
        options: Its options after the overrides.
    """
    named_options = VARIANTS.get(model.name, model.options)
    if options is None or named_options is None:
        return TORCHREID_RECIPE
    backbone_recipe = _get_backbone_recipe(named_options)
    if TRANSFORMER_RECIPE in (backbone_recipe, _get_backbone_recipe(options)):
        return TRANSFORMER_RECIPE
    if named_options.family == "pmn":
        return "base/pmn"
    if named_options.family == "single" and is_partial_view_model(named_options):
        return "base/aligned"
    if backbone_recipe:
        return backbone_recipe
    return "base/haa_mgn" if named_options.stream == "mgn" else "base/haa"


def is_partial_view_model(options: Options) -> bool:
    """Return whether ``options`` describe a model for partial views, or the PCB baseline of those models."""
    return options.alignment != "none" or options.stream == "pcb"


def _get_backbone_recipe(options: Options) -> str | None:
    # A timm name has the form [hf-hub:owner/]architecture[.pretrained_tag].
    architecture = options.backbone.rpartition("/")[2].partition(".")[0]
    return BACKBONE_RECIPES.get(architecture)
