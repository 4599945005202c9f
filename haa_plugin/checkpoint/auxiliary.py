"""Files of the auxiliary models that ReID models hold frozen: the localizer, joint detector and hallucinator."""

from collections.abc import Callable, Mapping

from torch import nn

from haa_plugin.checkpoint import download, file_format, pretrained
from haa_plugin.errors import HAAError
from haa_plugin.io.files import PathLike


def load_auxiliary_model[Module: nn.Module](
    name: str, build: Callable[..., Module], source: PathLike | None = None
) -> Module:
    """Load an auxiliary model.

    Args:
        name: ``localizer``, ``joints`` or ``hallucinator``.
        build: Builds the module from the file's options.
        source: A file written by ``haa fit``. The default is the packaged one.

    Returns:
        The module, frozen and in evaluation mode.

    Raises:
        HAAError: If the file is unreadable or holds another model.
    """
    source = source or pretrained.get_bundled_path(name)
    checkpoint = file_format.read_checkpoint(source)
    if checkpoint.get("name") != name:
        raise HAAError(f"{download.redact_url(source)}: not a file written by `haa fit {name}`")
    try:
        module = build(**checkpoint["options"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise HAAError(f"{download.redact_url(source)}: the options of this {name} are corrupt") from error
    file_format.load_weights(module, checkpoint["state_dict"], source, f"the {name}")
    return module.requires_grad_(False).eval()


def save_auxiliary_model(
    path: PathLike, name: str, module: nn.Module, options: Mapping[str, object], **metadata: object
) -> None:
    """Save an auxiliary model with its kernels in fp16, which halves the file.

    Args:
        path: The output file.
        name: ``localizer``, ``joints`` or ``hallucinator``.
        module: The model.
        options: The keyword arguments that rebuild it.
        **metadata: More entries of the file.
    """
    state_dict = {key: value.half() if value.ndim > 1 else value for key, value in module.state_dict().items()}
    file_format.save_checkpoint(path, state_dict, name=name, options=options, **metadata)
