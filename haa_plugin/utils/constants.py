"""Image constants and types that code with and without torch shares."""

Size = tuple[int, int]
"""(height, width) in pixels."""

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
