"""Knowledge distillation from another model's features."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from haa_plugin.errors import HAAError
from haa_plugin.inference.backends.pytorch import TorchBackend
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.metadata import ImageRecord
from haa_plugin.models.base import Model, ModelOutput
from haa_plugin.models.serialization import ModelFile
from haa_plugin.training.batches import Batch
from haa_plugin.training.losses import functional
from haa_plugin.training.losses.reid import Loss, require_reid_model
from haa_plugin.utils.validation import NonNegativeFloat, validate_arguments


class DistillationLoss(Loss, name="distillation"):
    """Matches a teacher's similarities within a batch, and regresses its features through a linear projection.

    Each branch is distilled from the teacher's branch of the same name, or else from the teacher's output feature.

    Args:
        teacher: A weights file or a trained model's name. The teacher receives the student's augmented images.
        weight: The term's weight.
    """

    @validate_arguments
    def __init__(self, teacher: str, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__(weight)
        self.teacher = teacher
        self.maps = nn.ModuleDict()  # the projections, under the name that checkpoints store
        self.trained_on = ModelFile.read(teacher).trained_on.tolist()

    def prepare(self, model: Model, samples: Sequence[ImageRecord]) -> None:
        student = require_reid_model(model, "distillation")
        teacher = Extractor(self.teacher, next(model.parameters()).device, backend="torch")
        if teacher.description.normalization != student.description.normalization:
            raise HAAError(
                f"{self.teacher}: the teacher's normalization must be the student's, "
                f"{student.description.normalization}, got {teacher.description.normalization}"
            )
        self._run_teacher = cast(TorchBackend, teacher.backend)
        self._teacher_input_size = teacher.input_size
        teacher_features = teacher.branches([])
        for name, dims in student.branch_dims().items():
            teacher_dim = teacher_features.get(name, teacher_features["feature"]).shape[1]
            projection = nn.Linear(sum(dims), teacher_dim, bias=False)
            nn.init.eye_(projection.weight)  # a random one would degrade a student that already resembles its teacher
            self.maps[f"of_{name}"] = projection

    def forward(self, outputs: ModelOutput, batch: Batch) -> Tensor:
        with torch.no_grad():
            images = F.interpolate(batch.images, self._teacher_input_size, mode="bilinear", antialias=True)
            teacher_features = self._run_teacher(images)
        terms = []
        for name, branch in outputs.branches.items():
            assert branch.feature is not None
            student = F.normalize(branch.feature.float())
            teacher = F.normalize(teacher_features.get(name, teacher_features["feature"]).float())
            terms.append(functional.affinity_loss(student, teacher))
            terms.append(1 - F.cosine_similarity(self.maps[f"of_{name}"](student), teacher).mean())
        return torch.stack(terms).sum()
