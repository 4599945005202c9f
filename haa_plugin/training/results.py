"""Writing the final model and metrics of a re-identification run."""

from haa_plugin.evaluation.scoring import Metrics
from haa_plugin.io.files import write_json
from haa_plugin.models.serialization import save_model
from haa_plugin.training.tasks.reid import ReIDTask
from haa_plugin.training.trainer import Trainer

MODEL_FILE_NAME = "model.pth"
METRICS_FILE_NAME = "metrics.json"


def save_trained_model(task: ReIDTask, trainer: Trainer, **metadata: object) -> None:
    """Write ``model.pth`` on rank 0, with the run's settings, loss history, image hashes and any more ``metadata``."""
    directory = trainer.directory
    if directory.is_writer:
        save_model(
            task.model,
            directory.path / MODEL_FILE_NAME,
            settings=directory.settings,
            history=trainer.history,
            trained_on=task.training_image_hashes,
            **metadata,
        )


def save_metrics(trainer: Trainer, metrics: Metrics) -> None:
    """Write ``metrics.json`` on rank 0."""
    if trainer.directory.is_writer:
        write_json(trainer.directory.path / METRICS_FILE_NAME, metrics)
