# `haa demo`: a small HAA, from random weights, on synthetic pedestrians.
_BASE_: base/haa.yaml
model: {name: haa_resnet18, pretrained: false}
data: {sources: [drawn_people], height: 128, width: 64, transforms: [random_flip]}
train: {lr: 0.001, max_epoch: 10, batch_size: 32, lr_scheduler: cosine}
haa: {backbone: resnet10t, last_stride: 2, head_crop: [0.375, 0.75], stripe_dim: 128}
