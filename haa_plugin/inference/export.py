"""Export of a model to a self-describing ONNX file."""

from torch import nn

from haa_plugin.checkpoint import download, pretrained
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.inference.backends.converted import ConversionError
from haa_plugin.inference.backends.exported import is_graph
from haa_plugin.inference.backends.pytorch import load_torch_model
from haa_plugin.inference.conversion import convert_model
from haa_plugin.io.files import PathLike, write_bytes

EXPORT_PRECISIONS = ("fp32", "int8")


def export_onnx(
    model: nn.Module | PathLike | None,
    path: PathLike,
    *,
    name: str | None = None,
    uint8: bool = False,
    precision: str = "fp32",
) -> float:
    """Write a graph from ``images`` to ``features`` of shape (N, D), after verifying it against torch.

    Args:
        model: A module or a weights source. None selects the default model.
        path: The output file.
        name: The model's name, for a checkpoint that does not store it.
        uint8: Whether ``images`` is RGB pixels of shape (N, H, W, 3) and any size, not normalized (N, 3, H, W).
        precision: ``fp32`` or ``int8``.

    Returns:
        The minimum cosine between the graph's features in ONNX Runtime and torch's.

    Raises:
        HAAError: If the model cannot be loaded or exported, or the graph disagrees with it. Nothing is written.
    """
    require_choice("precision", precision, EXPORT_PRECISIONS)
    source = pretrained.DEFAULT_MODEL if model is None else model
    if not isinstance(source, nn.Module) and is_graph(source):
        raise HAAError(f"{download.redact_url(source)}: is exported already")
    torch_model, model_info, _ = load_torch_model(source, name, None)
    input_format = "RGB, uint8, any size" if uint8 else "RGB, (pixel / 255 - mean) / std"
    metadata = model_info.to_onnx_metadata() | {"input": input_format, "precision": precision}
    try:
        conversion = convert_model(
            torch_model,
            model_info.config,
            "onnxruntime",
            precision,
            outputs={"feature": "features"},
            uint8=uint8,
            portable=True,
            metadata=metadata,
        )
    except ConversionError as error:
        raise HAAError(f"{path}: not written, because {error}") from error
    assert isinstance(conversion.runtime.graph, bytes)
    write_bytes(path, conversion.runtime.graph)
    return conversion.min_cosine
