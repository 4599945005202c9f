_BASE_: base/haa_mgn.yaml
model: {name: haa_mgn}
data: {sources: [dukemtmcreid]}
