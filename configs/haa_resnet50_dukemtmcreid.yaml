_BASE_: base/haa.yaml
model: {name: haa_resnet50}
data: {sources: [dukemtmcreid]}
