"""A run's directory: its checkpoint, its log, and the rule that a different run never overwrites it."""

import math
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from haa_plugin import distributed
from haa_plugin.checkpoint import file_format
from haa_plugin.config.loader import GENERATED_HEADER
from haa_plugin.errors import HAAError
from haa_plugin.io.files import lock_directory, write_atomically, write_bytes
from haa_plugin.torchreid_compat.api import Checkpoint
from haa_plugin.utils import console

_EPOCH_COUNT_KEYS = {"epochs", "train.max_epoch", "scheduler's epochs"}
"""The settings that may increase once a run has finished."""


class RunDirectory:
    """The output directory of one run. Under ``torchrun`` only rank 0 writes to it.

    Args:
        path: The directory.
        settings: The plain values that determine the result, including ``epochs`` and ``seed``. Only a run with the
            same values may resume here.
        result_names: The files that the run writes at its end, the weights first.
    """

    def __init__(self, path: Path, settings: Mapping[str, object], result_names: Sequence[str]) -> None:
        self.path = path
        self.settings = dict(settings)
        self.checkpoint_path = path / "last.pth"
        self.is_writer = distributed.get_rank() == 0
        self._result_paths = [path / name for name in result_names]
        self._executor = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    @contextmanager
    def acquire_lock(self) -> Iterator[Checkpoint | None]:
        """Lock the directory, and yield the checkpoint to resume from, if there is one.

        Raises:
            HAAError: If another process holds the lock, or the directory holds a different run.
        """
        with ExitStack() as stack:
            checkpoint = None
            if self.is_writer:
                stack.enter_context(lock_directory(self.path))
                checkpoint = self._read_checkpoint()
            stack.callback(self.wait)
            yield distributed.broadcast_object(checkpoint)

    def log(self, message: str) -> None:
        """Print ``message`` and append it to ``log.txt``."""
        if self.is_writer:
            console.log_message(self.path / "log.txt", message)

    def write_text(self, name: str, text: str) -> None:
        """Write a generated text file, such as the config.

        Raises:
            HAAError: If a file of the user's has that name.
        """
        if not self.is_writer:
            return
        path = self.path / name
        if path.exists() and not path.read_bytes().startswith(GENERATED_HEADER.encode()):
            raise HAAError(f"{path}: the run would overwrite a file that it did not write; choose another directory")
        write_bytes(path, (GENERATED_HEADER + text).encode())

    def save(self, state_dict: Mapping[str, Tensor], **state: object) -> None:
        """Copy the weights and the other ``state`` now, and write them to ``last.pth`` in the background.

        Raises:
            HAAError: If a weight is not finite, or the previous write failed.
        """
        self.wait()
        if not torch.stack([value.float().sum() for value in state_dict.values()]).isfinite().all():
            raise self.make_divergence_error("a weight is not finite")
        if self.is_writer:
            state_dict = {key: value.contiguous() for key, value in state_dict.items()}  # so the thread only writes
            copies = tree_map_only(Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), (state_dict, state))
            self._pending_write = self._executor.submit(self._write_checkpoint, *copies)

    def wait(self) -> None:
        """Block until the last checkpoint is on disk, and raise the error of its write, if any."""
        pending_write = self._pending_write
        self._pending_write = None
        if pending_write:
            pending_write.result()

    def make_divergence_error(self, cause: str) -> HAAError:
        """Return the error that stops a diverged run. It names ``cause`` and the last good checkpoint."""
        has_checkpoint = self.checkpoint_path.exists()
        outcome = f"{self.checkpoint_path} is the last good checkpoint" if has_checkpoint else "nothing was saved"
        return HAAError(f"{cause}, so the run stopped; {outcome}. Try a lower learning rate")

    def _write_checkpoint(self, state_dict: dict[str, Tensor], state: dict[str, object]) -> None:
        file_format.save_checkpoint(self.checkpoint_path, state_dict, settings=self.settings, **state)

    def _read_checkpoint(self) -> Checkpoint | None:
        if self.checkpoint_path.exists():
            checkpoint = file_format.read_checkpoint(self.checkpoint_path)
            stored_settings = checkpoint.get("settings", {})
            stored_epochs = stored_settings.get("epochs", math.inf)
            is_extended = checkpoint.get("epoch") == stored_epochs and stored_epochs < self.settings["epochs"]
            self._validate_settings(stored_settings, _EPOCH_COUNT_KEYS if is_extended else ())
            if is_extended:
                self._copy_results(stored_epochs)
            return checkpoint
        weights_path, *other_paths = self._result_paths
        if weights_path.exists():
            self._validate_settings(file_format.read_checkpoint(weights_path).get("settings", {}))
        elif existing := [path.name for path in other_paths if path.exists()]:
            raise HAAError(f"{self.path} holds {existing[0]}, which this run did not write; choose another directory")
        return None

    def _validate_settings(self, stored_settings: Mapping[str, object], ignored_keys: Collection[str] = ()) -> None:
        """A key that only one of the two runs has is skipped: the other run's release did not know it."""
        differences = [
            f"{key} was {stored_settings[key]!r}, now {value!r}"
            for key, value in self.settings.items()
            if key in stored_settings and key not in ignored_keys and stored_settings[key] != value
        ]
        if differences or "seed" not in stored_settings:
            cause = "; ".join(differences[:2]) or "not written by haa-plugin"
            raise HAAError(f"{self.path} holds a different run ({cause}); choose another directory or delete it")

    def _copy_results(self, epoch_count: int) -> None:
        """Keep the shorter run's results, as in ``model-epoch10.pth``, because a gallery may depend on its model."""
        for path in self._result_paths:
            if path.is_file():
                with (
                    path.open("rb") as source,
                    write_atomically(path.with_stem(f"{path.stem}-epoch{epoch_count}")) as copy,
                ):
                    shutil.copyfileobj(source, copy)
