import torch
from torchvision.models import detection

from haa_plugin.partial.aligner import Aligner
from haa_plugin.partial.keypoint_rcnn import KeypointRCNN


def test_keypoint_rcnn_from_a_file_serves_as_a_detector(images):
    model = detection.keypointrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    torch.save({key: value for key, value in model.state_dict().items() if "num_batches" not in key}, "rcnn.pth")
    detector = KeypointRCNN("rcnn.pth")
    detector.net.rpn._post_nms_top_n["testing"] = 4
    detector.net.transform.min_size = (64,)
    assert detector(images[:1]).points.shape == (1, 14, 2)
    assert Aligner(detector=detector).locate(images[:1]).isfinite().all()
