"""torchvision's Keypoint R-CNN as a joint detector."""

import torch
from torch import Tensor
from torchvision.models import detection
from torchvision.ops.misc import FrozenBatchNorm2d

from haa_plugin.checkpoint import file_format
from haa_plugin.errors import HAAError, summarize_error
from haa_plugin.io.files import PathLike
from haa_plugin.layers import pixels
from haa_plugin.layers.frozen import FrozenModule
from haa_plugin.partial.skeleton import Joints, to_joints


class KeypointRCNN(FrozenModule):
    """Detect the joints of the most confident person in each normalized (N, 3, H, W) image.

    The class name is part of the fingerprint of a model that uses it.

    Args:
        weights: A file with torchvision's state_dict dict. By default torchvision downloads its COCO weights.

    Raises:
        HAAError: The download fails, or ``weights`` holds another architecture.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        super().__init__()
        if weights:
            state_dict = file_format.read_checkpoint(weights)["state_dict"]
        else:
            try:
                state_dict = detection.KeypointRCNN_ResNet50_FPN_Weights.DEFAULT.get_state_dict(weights_only=True)
            except OSError as error:
                message = f"cannot download Keypoint R-CNN ({summarize_error(error)}); pass a local file as weights"
                raise HAAError(message) from error
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, norm_layer=FrozenBatchNorm2d
        )
        self.net = detection.KeypointRCNN(backbone, num_classes=2, min_size=192, max_size=448, box_detections_per_img=1)
        try:  # torchvision's own loader, which accepts the older key names in the published file
            self.net.load_state_dict(state_dict)
        except RuntimeError as error:
            raise HAAError(f"{weights}: these weights do not belong to Keypoint R-CNN") from error
        self.eval()

    @torch.no_grad()
    def forward(self, images: Tensor) -> Joints:
        points = images.new_zeros(len(images), 17, 2)
        confidence = images.new_zeros(len(images), 17)
        size = images.new_tensor([images.shape[3], images.shape[2]])
        for index, detections in enumerate(self.net(list(pixels.denormalize_pixels(images)))):
            if len(detections["keypoints"]):
                points[index] = detections["keypoints"][0, :, :2] / size
                scores = detections["keypoints_scores"][0]  # logits; absent joints are predicted too, with logits < 0
                confidence[index] = scores.sigmoid() * (scores > 0)
        return to_joints(points, confidence)
