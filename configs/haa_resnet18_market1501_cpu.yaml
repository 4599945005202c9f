_BASE_: base/cpu.yaml
model: {name: haa_resnet18}
data: {sources: [market1501]}
