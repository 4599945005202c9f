"""Registries of backbones, losses and augmentations."""

import sys

import pytest

import haa_plugin
from haa_plugin import HAAError
from haa_plugin.training.losses.reid import LOSSES
from haa_plugin.transforms.augmentation import AUGMENTATIONS
from haa_plugin.utils.registry import Registry
from helpers import run_subprocess


def define_class(source, module_name="notebook"):
    namespace = {"__name__": module_name, "Loss": haa_plugin.Loss, "Augmentation": haa_plugin.Augmentation}
    exec(source, namespace)
    return list(namespace.values())[-1]


def test_registry_rejects_duplicate_name():
    registry = Registry("backbone")
    registry.register("net", min)
    registry.register("net", min)
    with pytest.raises(HAAError, match="backbone name 'net' is already registered"):
        registry.register("net", max)
    assert registry.get("net") is min


def test_registry_rejects_unknown_name():
    with pytest.raises(HAAError, match="unknown backbone 'net'"):
        Registry("backbone").get("net")


@pytest.mark.parametrize(
    ("registry", "name", "source"),
    [
        (AUGMENTATIONS, "blur", "class Blur(Augmentation): pass"),
        (AUGMENTATIONS, "low_light", "class LowLight(Augmentation): pass"),
        (AUGMENTATIONS, "cut", "class Scissors(Augmentation, name='cut'): pass"),
        (LOSSES, "triplet", "class TripletLoss(Loss): pass"),
        (LOSSES, "distillation", "class Distillation(Loss): pass"),
    ],
)
def test_user_class_cannot_replace_builtin(registry, name, source):
    with pytest.raises(HAAError, match=f"'{name}' is the name of a built-in .*name=\"my_{name}\""):
        define_class(source)
    assert registry.get(name).__module__.startswith("haa_plugin.")


def test_builtin_names_are_reserved_before_their_module_is_imported():
    script = (
        "import haa_plugin\ntry:\n class Blur(haa_plugin.Augmentation): pass\nexcept ValueError as error: print(error)"
    )
    assert "built-in augmentation" in run_subprocess(sys.executable, "-c", script)


def test_explicit_name_registers_user_class():
    user_class = define_class("class Blur(Augmentation, name='my_blur'): pass")
    assert AUGMENTATIONS.get("my_blur") is user_class


def test_redefined_class_replaces_earlier_definition():
    source = "class NotebookCellLoss(Loss):\n def forward(self): pass"
    define_class(source)
    latest_class = define_class(source)
    loss = LOSSES.build({"name": "notebook_cell", "weight": 2})
    assert (type(loss), loss.weight) == (latest_class, 2)


def test_name_of_two_user_classes_is_ambiguous():
    define_class("class Solarize(Augmentation): pass", "first")
    define_class("class Solarize(Augmentation): pass", "second")
    with pytest.raises(HAAError, match=r"ambiguous between first\.Solarize and second\.Solarize"):
        AUGMENTATIONS.build("solarize")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"name": "distillation"}, "distillation: teacher is missing"),
        ({"name": "circle", "wieght": 1}, "unknown setting of circle: 'wieght'"),
        ({"name": "circle", "weight": -1}, "circle: weight must be greater than or equal to 0, got -1"),
    ],
)
def test_build_rejects_invalid_arguments(spec, message):
    with pytest.raises(HAAError, match=message):
        LOSSES.build(spec)
