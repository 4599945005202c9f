"""A fake CUDA device on the CPU: storages are marked as device memory, and CUDA's rules are enforced on the marks.

It shows that the GPU branches run, mix no devices and do not synchronize. It says nothing of CUDA's kernels or speed.
Import the `fake_cuda` fixture, or use `emulate_cuda()` around part of a test.
"""

import contextlib
import traceback
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READ_BACK = {aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.equal, aten.masked_select, aten._unique2}
STEP_FUNCTIONS = ("_run_step", "batches", "iterate_batches")
DEVICE_ATTRIBUTES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}


def get_storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (tensor.values() if tensor.layout == torch.sparse_csr else tensor).untyped_storage()


def is_on_gpu(value):
    return isinstance(value, Tensor) and not value.is_mkldnn and getattr(get_storage(value), "gpu", False)


def mark_device(tensor, gpu=True):
    get_storage(tensor).gpu = gpu
    return tensor


def is_cuda_device(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class KernelMode(TorchDispatchMode):
    """Intercepts every operation, including backward's and the optimizer's, and counts the synchronizations."""

    def __init__(self):
        super().__init__()
        self.synchronizations = Counter()
        self.is_copying = False

    def record_synchronization(self, cause):
        stack = traceback.extract_stack()
        if any("clip_grad" in frame.name for frame in stack) and cause == "a blocking copy":
            return  # it asks C++ for the gradients' device, which is not faked
        package_frames = [frame for frame in stack if "/haa_plugin/" in frame.filename]
        if any(frame.name in STEP_FUNCTIONS for frame in package_frames):
            self.synchronizations[f"{package_frames[-1].filename}:{package_frames[-1].lineno}: {cause}"] += 1

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        kind = operation.overloadpacket
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not inputs and torch._C._current_graph_task_id() != -1 and isinstance(result, Tensor):
            return mark_device(result)  # zeros that backward makes for itself
        if self.is_copying or not any(map(is_on_gpu, inputs)):
            return result
        host_tensors = [tensor for tensor in inputs if not is_on_gpu(tensor) and tensor.ndim and tensor.numel()]
        if kind is aten.copy_:
            if host_tensors or not is_on_gpu(args[0]):
                self.record_synchronization("a copy between devices")
            return result
        if (
            kind in INDEXING
            and is_on_gpu(args[0])
            and not any(value is host_tensor for value in args[2:3] for host_tensor in host_tensors)
        ):
            if host_tensors or any(index is not None and index.dtype == torch.bool for index in args[1]):
                self.record_synchronization("indexing by a list or a mask")
        elif host_tensors or (operation._schema.is_mutable and isinstance(args[0], Tensor) and not is_on_gpu(args[0])):
            raise RuntimeError(f"{operation} mixes devices")
        if kind in READ_BACK:
            self.record_synchronization(kind.__name__)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                mark_device(leaf)
        return result


class DeviceMode(TorchFunctionMode):
    """Fakes `.device`, `.to()` and `device=`."""

    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def move_tensor(self, tensor, gpu, non_blocking, **options):
        if is_on_gpu(tensor) == gpu:
            return tensor.to(**options)
        if not non_blocking:
            self.kernels.record_synchronization("a blocking copy")
        with mock.patch.object(self.kernels, "is_copying", True):
            return mark_device(tensor.to(**options | {"copy": True}), gpu)

    def to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        gpu = is_on_gpu(tensor) if device is None else is_cuda_device(device) or any(map(is_on_gpu, args))
        options = {"dtype": dtype or tensor.dtype, "copy": copy, "memory_format": layout or torch.preserve_format}
        return self.move_tensor(tensor, gpu, non_blocking, **options)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_device_tensor = bool(args) and is_on_gpu(args[0])
        if (
            is_device_tensor
            and (name := getattr(getattr(function, "__self__", None), "__name__", "")) in DEVICE_ATTRIBUTES
        ):
            return DEVICE_ATTRIBUTES[name]
        if function in (Tensor.cuda, Tensor.cpu):
            return self.move_tensor(args[0], function is Tensor.cuda, kwargs.get("non_blocking"))
        if function is Tensor.to:
            return self.to(*args, **kwargs)
        if is_device_tensor and function in (Tensor.numpy, Tensor.__array__):
            raise TypeError("a tensor on the GPU cannot become an array")
        if is_device_tensor and function is Tensor.tolist:
            self.kernels.record_synchronization("tolist")
        if is_device_tensor and function is Tensor.__deepcopy__:
            return mark_device(function(*args, **kwargs))
        is_created_on_gpu = is_cuda_device(kwargs.get("device")) or (is_device_tensor and function is Tensor.new_tensor)
        if is_created_on_gpu and function is not torch._C._nn._parse_to:
            if function in (torch.tensor, torch.as_tensor, Tensor.new_tensor):
                self.kernels.record_synchronization("a tensor from a list")
            return mark_device(function(*args, **kwargs | {"device": "cpu"}))
        return function(*args, **kwargs)


@contextlib.contextmanager
def emulate_cuda():
    """Yield the count of synchronizations inside training steps, by source line."""

    class Autocast(torch.autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu", *args, **kwargs)

    return_values = {
        "is_available": True, "device_count": 1, "current_device": 0, "manual_seed_all": None, "synchronize": None,
        "is_bf16_supported": True, "is_current_stream_capturing": False, "get_device_name": "fake",
        "get_device_properties": SimpleNamespace(total_memory=2**36),
    }  # fmt: skip
    with (
        mock.patch.multiple(
            torch.cuda, **{name: mock.Mock(return_value=value) for name, value in return_values.items()}
        ),
        mock.patch("torch.autocast", Autocast),
        mock.patch("torch.accelerator.current_accelerator", lambda **_: None),
        mock.patch.object(Tensor, "pin_memory", lambda tensor: tensor),
        KernelMode() as kernels,
        DeviceMode(kernels),
    ):
        yield kernels.synchronizations


@pytest.fixture
def fake_cuda():
    """Run the test on the fake device, and yield the count of synchronizations."""
    with emulate_cuda() as synchronizations:
        yield synchronizations
