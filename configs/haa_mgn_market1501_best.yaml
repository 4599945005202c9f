# The paper's recipe with the ingredients that won on ResNet-18. Its own scores are not measured.
_BASE_: base/haa_mgn.yaml
model: {name: haa_mgn_fast}
data:
  sources: [market1501]
  transforms: [random_flip, random_crop, random_erase]
train:
  max_epoch: 120
  lr_scheduler: cosine
haa:
  cosine_margin: 0.2
  weight_circle: 0.6
  brighten: true
