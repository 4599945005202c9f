import pytest
import torch


@pytest.mark.parametrize("hallucinate", [True, False])
def test_pmn_streams_get_equal_inputs_only_without_hallucination(hallucinate, build_tiny_model, images):
    model = build_tiny_model("pmn_pcb", hallucinate=hallucinate).eval()
    stream_inputs = []
    for stream in (model.stream, model.completed_stream):
        stream.register_forward_pre_hook(lambda _, inputs: stream_inputs.append(inputs[0]))
    model(images[:, :, :64])
    aligned, completed = stream_inputs
    assert aligned[:, :, -8:].abs().max() == 0  # the bottom rows of an upper-body crop are padding
    assert torch.equal(aligned, completed) != hallucinate
