"""Run under torchrun: starts `haa train`, checks the ranks and interrupts it before epoch 3, and then resumes it."""

import sys
from unittest import mock

import torch

from haa_plugin import distributed
from haa_plugin.cli import main
from haa_plugin.training.losses.functional import triplet_loss
from haa_plugin.training.tasks.reid import ReIDTask


def check_triplets_are_mined_across_ranks():
    torch.manual_seed(0)
    layer = torch.nn.Linear(5, 3)
    inputs = torch.randn(8, 5)
    pids = torch.arange(8) // 2
    expected = torch.autograd.grad(triplet_loss([layer(inputs)], pids, 1.2), layer.weight)[0]
    parallel_layer = torch.nn.parallel.DistributedDataParallel(layer)
    features = distributed.concatenated(parallel_layer(inputs.chunk(2)[distributed.get_rank()]))
    triplet_loss([features], pids, 1.2).backward()
    torch.testing.assert_close(layer.weight.grad, expected)


def stop_before_epoch_three(task, epoch, begin_epoch=ReIDTask.begin_epoch):
    if epoch.index < 2:
        return begin_epoch(task, epoch)
    check_triplets_are_mined_across_ranks()
    pids = task.data.pids[task.data.sample_batch_indices()]
    assert pids.shape[1] == 8
    assert (pids.view(-1, 4).diff() == 0).all()
    weights = torch.cat([parameter.detach().flatten() for parameter in task.model.parameters()])
    assert torch.equal(*distributed.all_gather_object(weights))
    print("ranks agree", flush=True)
    raise KeyboardInterrupt


if __name__ == "__main__":
    with distributed.join_process_group(use_gpu=False):  # one group for both runs, which saves starting torchrun twice
        with mock.patch.object(ReIDTask, "begin_epoch", stop_before_epoch_three):
            assert main(sys.argv[1:]) != 0
        sys.exit(main(sys.argv[1:]))
