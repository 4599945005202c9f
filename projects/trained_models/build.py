"""Train a model to ship and write its file: ``python projects/trained_models/build.py RECIPE VERSION``.

``RECIPE`` is in ``configs/trained``, and its run resumes. ``HAA_DATA`` must contain the recipe's datasets. A released
version never changes, so ``VERSION`` must be a new name.
"""

import argparse
import zipfile
import zlib
from pathlib import Path

import torch
import weight_averaging

import haa_plugin
from haa_plugin.checkpoint import compression, file_format, pretrained
from haa_plugin.config import loader, resolver
from haa_plugin.config.schema import Settings
from haa_plugin.evaluation import scoring
from haa_plugin.evaluation.feature_cache import FeatureCache
from haa_plugin.models.serialization import ModelFile, save_model
from haa_plugin.pipelines.data import open_datasets

MAX_INT8_MAP_LOSS = 0.003
"""int8 becomes a model's default only if it costs less mAP than this on every validation set."""


def average_models(sources: list[str], base_fraction: float, settings: Settings, output_path: Path) -> None:
    """Write the average of ``sources``, with ``base_fraction`` of the pretrained backbone, to ``output_path``."""
    files = [ModelFile.read(source) for source in sources]
    config = files[0].get_config()
    assert config.options
    model = files[0].build(config, {})
    base_state_dict = file_format.read_checkpoint(pretrained.BASE_WEIGHTS[config.options.backbone])["state_dict"]
    state_dicts = [file.state_dict for file in files]
    model.load_state_dict(weight_averaging.average_state_dicts(state_dicts, base_state_dict, base_fraction))
    datasets = open_datasets(settings).sources.values()
    weight_averaging.update_neck_statistics(model, [sample.path for splits in datasets for sample in splits.train])
    save_model(model, output_path, trained_on=torch.cat([file.trained_on for file in files]).unique())


def compress_model(file: ModelFile, version: str) -> tuple[dict[str, torch.Tensor], dict[str, object]]:
    """Return the int8 state dict without classifiers, and the metadata.

    Every model but the default one is stored as a weight delta against its base model on the Hugging Face Hub.
    """
    config = file.get_config()
    assert config.options and config.options.working_size
    packaged_config = config.replace(name=version, num_classes=1, input_size=config.options.working_size)
    model = file.build(packaged_config, {})
    model.set_config(packaged_config)
    metadata = {**packaged_config.to_metadata(), "trained_on": file.trained_on}
    base_state_dict = {}
    if not version.startswith(pretrained.DEFAULT_MODEL):
        metadata["lender"] = config.options.backbone
        base_state_dict = file_format.read_checkpoint(pretrained.BASE_WEIGHTS[config.options.backbone])["state_dict"]
    entries = compression.compress_state_dict(model.state_dict(), base_state_dict, weight_averaging.BACKBONE_PREFIX)
    return entries.pop("state_dict"), metadata | entries


def pack_model(source: Path, settings: Settings, output_path: Path) -> None:
    """Compress ``source`` into ``output_path``, and validate int8 inference on the recipe's validation sets."""
    state_dict, metadata = compress_model(ModelFile.read(source), output_path.stem)
    file_format.save_checkpoint(output_path, state_dict, **metadata)
    targets = open_datasets(settings, training=False).targets

    def evaluate_model(label: str, extractor: haa_plugin.Extractor) -> torch.Tensor:
        features = FeatureCache.from_extractor(extractor)
        metrics = scoring.score_datasets(
            features, targets, scoring.EvaluationConfig(), extractor.device, lambda _: None
        )
        print(label, *(f"{100 * scores['mAP']:.2f}" for scores in metrics.values()), flush=True)
        return torch.tensor([scores["mAP"] for scores in metrics.values()])

    print("mAP on", *targets)
    evaluate_model("as trained:", haa_plugin.Extractor(source, backend="torch", precision="fp32"))
    extractor = haa_plugin.Extractor(output_path, backend="torch", precision="fp32")
    float_maps = evaluate_model("as stored:", extractor)
    int8_maps = [
        evaluate_model(f"int8 in {backend}:", haa_plugin.Extractor(output_path, backend=backend, precision="int8"))
        for backend in ("onnxruntime", "openvino")
    ]
    if (float_maps - torch.stack(int8_maps)).max() < MAX_INT8_MAP_LOSS:
        metadata["eight_bits"] = extractor.fingerprint
    file_format.save_checkpoint(output_path, state_dict, **metadata)
    compress_archive(output_path)


def compress_archive(path: Path) -> None:
    """Deflate the zip archive at ``path``: torch writes one without compression, but reads either kind."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            (info := zipfile.ZipInfo(name)).compress_type = zipfile.ZIP_DEFLATED
            with archive.open(info, "w") as member:
                # Weights do not repeat, and looking for repeats costs a tenth in size. zipfile has no setting for it.
                vars(member)["_compressor"] = zlib.compressobj(wbits=-15, strategy=zlib.Z_HUFFMAN_ONLY)
                member.write(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", help="such as haa_small")
    parser.add_argument("version", help="such as haa_small_v3")
    parser.add_argument("--average-with", nargs="+", default=[], metavar="WEIGHTS", help="models of the same network")
    parser.add_argument("--base-fraction", type=float, default=0, help="the pretrained backbone's weight (WiSE-FT)")
    args = parser.parse_args()
    recipe = f"trained/{args.recipe}"
    settings = resolver.resolve_config(loader.read_config(recipe), {})
    haa_plugin.train(recipe)
    model_path = Path(settings.data.save_dir, "model.pth")
    if args.average_with or args.base_fraction:
        sources = [str(model_path), *args.average_with]
        model_path = model_path.with_name("averaged.pth")
        average_models(sources, args.base_fraction, settings, model_path)
    output_path = Path("log", f"{args.version}.pth")
    pack_model(model_path, settings, output_path)
    print(f"Wrote {output_path}. To ship it, move it to haa_plugin/weights, list it in checkpoint/pretrained.py")
    print("and run calibrate.py on it.")


if __name__ == "__main__":
    main()
