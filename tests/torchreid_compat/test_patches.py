"""torchreid's built-in engines and loaders, on haa-plugin's models."""

import importlib

import pytest
import torch
import torchreid
from torchreid.utils import FeatureExtractor, resume_from_checkpoint

import haa_plugin
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.torchreid_compat import api
from helpers import TINY, are_state_dicts_equal, build_data_manager, copy_state_dict

ENGINES = {"softmax": torchreid.engine.ImageSoftmaxEngine, "triplet": torchreid.engine.ImageTripletEngine}
BASE_NAMES = [
    "haa_resnet50", "haa_mgn_fast", "mgn", "resnet18_global", "aligned_pcb", "aligned_haa_mgn", "pmn_pcb",
    "pmn_resnet50",
]  # fmt: skip


def test_reload_keeps_one_dataset_registry():
    importlib.reload(haa_plugin)
    from torchreid.data.datasets import init_image_dataset

    assert init_image_dataset is torchreid.data.datamanager.init_image_dataset
    assert "black_reid" in api.DATASETS


def get_frozen_modules(model):
    return torch.nn.ModuleList(module for module in model.children() if isinstance(module, FrozenModule))


@pytest.mark.parametrize("loss", ENGINES)
@pytest.mark.parametrize("base_name", BASE_NAMES)
def test_builtin_engine_trains_saves_and_resumes(base_name, loss, dataset_root):
    name = f"test_{base_name}"
    haa_plugin.register_model(name, base_name, **TINY)
    data = build_data_manager(dataset_root, sources=["drawn_people", "market1501"], targets="drawn_people")
    batch = next(iter(data.train_loader))
    data.train_loader = [{key: value[:8] for key, value in batch.items()}]  # one step per epoch

    def build_training_objects():
        model = torch.nn.DataParallel(torchreid.models.build_model(name, data.num_train_pids, loss, pretrained=False))
        optimizer = torchreid.optim.build_optimizer(model, lr=0.01, staged_lr=True, new_layers=["classifier"])
        return model, optimizer, torchreid.optim.build_lr_scheduler(optimizer)

    model, optimizer, scheduler = build_training_objects()
    frozen_modules = get_frozen_modules(model.module)
    initial_frozen_state = copy_state_dict(frozen_modules)
    initial_stream_state = copy_state_dict(model.module.stream)
    engine = ENGINES[loss](data, model, optimizer, scheduler=scheduler)
    engine.run("log", max_epoch=2, fixbase_epoch=1, open_layers=["classifier"])

    assert are_state_dicts_equal(initial_frozen_state, frozen_modules.state_dict())
    assert set(optimizer.state) == set(model.parameters()) - set(frozen_modules.parameters())
    assert not are_state_dicts_equal(initial_stream_state, model.module.stream.state_dict())
    checkpoint_path = "log/model/model.pth.tar-2"
    assert resume_from_checkpoint(checkpoint_path, *build_training_objects()) == 2
    paths = [record[0] for record in data.test_dataset["drawn_people"]["query"][:4]]
    is_verbose = base_name == "pmn_pcb"
    expected = FeatureExtractor(name, checkpoint_path, image_size=(96, 32), device="cpu", verbose=is_verbose)(paths)
    extractor = haa_plugin.Extractor(checkpoint_path, "cpu", precision="fp32")
    assert extractor.input_size == (96, 32)
    assert torch.cosine_similarity(extractor(paths), expected).min() > 0.9995


@pytest.mark.parametrize(("model_loss", "engine_loss"), [("softmax", "triplet"), ("triplet", "softmax")])
def test_builtin_engine_rejects_model_with_other_loss(model_loss, engine_loss, dataset_root, build_tiny_model):
    model = build_tiny_model("resnet18_global", 8, model_loss)
    with pytest.raises(haa_plugin.HAAError, match=f"needs a model built with loss='{engine_loss}', not '{model_loss}'"):
        ENGINES[engine_loss](build_data_manager(dataset_root), model, torchreid.optim.build_optimizer(model))
