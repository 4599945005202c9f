"""Image transforms: augmentations, test-set corruptions, crops and batching."""
