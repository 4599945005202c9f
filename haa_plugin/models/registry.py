"""Building models by name, and registering new names."""

from functools import partial
from typing import cast

from haa_plugin.checkpoint.pretrained import resolve_version
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.io.files import PathLike
from haa_plugin.models.base import Model
from haa_plugin.models.factory import build_from_config
from haa_plugin.models.options import Options
from haa_plugin.models.serialization import ModelFile
from haa_plugin.models.variants import VARIANTS, get_default_config
from haa_plugin.torchreid_compat import api
from haa_plugin.utils.constants import Size

_EXPLICIT_OPTIONS: dict[str, set[str]] = {}
"""For each user-registered variant, the names of the options that the user set."""


def build_model(
    name: str,
    num_classes: int = 1,
    loss: str = "softmax",
    pretrained: bool = True,
    use_gpu: bool = True,
    *,
    input_size: Size | None = None,
    **options: object,
) -> Model:
    """Build a haa-plugin or torchreid model by name. The positional parameters are torchreid's.

    Args:
        name: The model name.
        num_classes: The number of training identities.
        loss: ``softmax`` or ``triplet``, which selects the training outputs for torchreid's engines.
        pretrained: Whether to load pretrained backbone weights. For a trained model such as ``haa_small``, all its
            weights are loaded, with new classifiers.
        use_gpu: Ignored, as in torchreid.
        input_size: The height and width to record. Defaults to the variant's.
        **options: Overrides of the variant's options; see :mod:`haa_plugin.models.options`.

    Returns:
        The model, on the CPU.

    Raises:
        HAAError: ``name`` is unknown, or an option is unknown, invalid or has no effect.
    """
    config = get_default_config(name)
    config = config.replace(num_classes=num_classes, loss=loss, input_size=input_size or config.input_size)
    if pretrained and resolve_version(name):
        return ModelFile.read(name).build(config, options)
    torchreid_weights = None if name in VARIANTS else cast(PathLike | None, options.pop("backbone_weights", None))
    return build_from_config(
        config.with_options(**options),
        pretrained=pretrained,
        explicit_options={*options, *_EXPLICIT_OPTIONS.get(name, ())},
        torchreid_weights=torchreid_weights,
    )


def register_model(name: str, base: str | Options, **options: object) -> None:
    """Register a variant under a name that torchreid's scripts can use. Repeating a registration has no effect.

    Args:
        name: The new model name.
        base: The name of a variant that has no trained weights, or its options.
        **options: Overrides of ``base``'s options.

    Raises:
        HAAError: ``name`` belongs to another model, ``base`` is unknown, or an option is invalid.
    """
    explicit_options = set(options)
    if isinstance(base, str):
        require_choice("base model", base, [variant for variant in VARIANTS if not resolve_version(variant)])
        explicit_options |= _EXPLICIT_OPTIONS.get(base, set())
        base = VARIANTS[base]
    variant_options = base.replace(**options)
    if api.has_model(name) and (name not in VARIANTS or dict(VARIANTS[name]) != dict(variant_options)):
        raise HAAError(f"the model name {name!r} is already registered for another model")
    VARIANTS[name] = variant_options
    _EXPLICIT_OPTIONS[name] = explicit_options
    api.register_model_builder(name, partial(build_model, name))
