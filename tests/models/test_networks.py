"""Compares the papers' networks with NumPy implementations of their equations."""

import numpy as np
import pytest
import timm
import torch

from shiftwatch_models.networks.autoencoder import Autoencoder, Bidirectional, Recurrent
from shiftwatch_models.networks.cells import CELLS, ConvGru
from shiftwatch_models.networks.tar import ShiftedBlock, Tar


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def convolve(w, x, stride=1, padding=1):
    """(outputs, inputs, 3, 3) * (inputs, height, width)"""
    x = np.pad(x, ((0, 0), (padding, padding), (padding, padding)))
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))[:, ::stride, ::stride]
    return np.einsum("oikl,iyxkl->oyx", w, patches)


def convolve_transposed(w, x, stride):
    """A transposed convolution: each input pixel adds a 3x3 patch to the output."""
    output = np.zeros((w.shape[1], *(stride * (side - 1) + 3 for side in x.shape[1:])))
    for row, column in np.ndindex(x.shape[1:]):
        patch = np.einsum("iokl,i->okl", w, x[:, row, column])
        output[:, stride * row :, stride * column :][:, :3, :3] += patch
    return output


def compute_rnn_step(w, wx, wh, h, c):
    h = np.tanh(wx[0] + wh[0])
    return sigmoid(convolve(w["to_output.weight"], h) + w["to_output.bias"][:, None, None]), h, c


def compute_lstm_step(w, wx, wh, h, c):
    i = sigmoid(wx[0] + wh[0] + w["w_ci"][0] * c)
    f = sigmoid(wx[1] + wh[1] + w["w_cf"][0] * c)
    c = f * c + i * np.tanh(wx[2] + wh[2])
    o = sigmoid(wx[3] + wh[3] + w["w_co"][0] * c)
    return o * np.tanh(c), o * np.tanh(c), c


def compute_gru_step(w, wx, wh, h, c):
    u, r = sigmoid(wx[0] + wh[0]), sigmoid(wx[1] + wh[1])
    a = np.tanh(r * wh[2] + wx[2])
    return a * (1 - u) + u * h, a * (1 - u) + u * h, c


@pytest.mark.parametrize(("stride", "output_padding"), [(1, None), (2, None), (1, 0), (2, 0)])
@pytest.mark.parametrize(
    ("name", "equation"),
    [("rnn", compute_rnn_step), ("lstm", compute_lstm_step), ("gru", compute_gru_step)],
)
def test_each_cell_matches_its_equations(name, equation, stride, output_padding):
    cell, frames = CELLS[name](2, 3, stride, 0, output_padding), torch.randn(3, 2, 7, 5)
    for parameter in cell.parameters():
        parameter.normal_(0, 0.4)
    w = {key: value.numpy() for key, value in cell.state_dict().items()}
    outputs = Recurrent(cell)(frames, clip_count=1).numpy()
    h = c = np.zeros(outputs.shape[1:])
    for x, output in zip(frames.numpy(), outputs, strict=True):
        w_x = w["from_input.weight"]
        wx = (
            convolve(w_x, x, stride, 0)
            if output_padding is None
            else convolve_transposed(w_x, x, stride)
        )
        terms = wx + w["from_input.bias"][:, None, None], convolve(w["from_state.weight"], h)
        expected, h, c = equation(w, *(np.split(term, cell.GATE_COUNT) for term in terms), h, c)
        np.testing.assert_allclose(output, expected, atol=1e-5)


def find_dependent_outputs(layer, frame, clip):
    """Marks the outputs, of 2 clips by 4 frames, that depend on the input at `frame`, `clip`."""
    x = torch.randn(4, 2, 1, 5, 5)
    other = x.clone()
    other[frame, clip] += 1
    change = layer(x.flatten(0, 1), 2) - layer(other.flatten(0, 1), 2)
    return change.abs().amax(dim=(1, 2, 3)).view(4, 2).T.gt(0).int().tolist()


def test_backward_direction_reverses_time_not_batch():
    layer = Bidirectional(ConvGru(1, 2), ConvGru(1, 2))
    assert find_dependent_outputs(layer.ahead, frame=2, clip=0) == [[0, 0, 1, 1], [0, 0, 0, 0]]
    assert find_dependent_outputs(layer.back, frame=2, clip=0) == [[1, 1, 1, 0], [0, 0, 0, 0]]
    assert find_dependent_outputs(layer, frame=2, clip=1) == [[0, 0, 0, 0], [1, 1, 1, 1]]


def test_seq2seq_output_is_independent_of_target_frames():
    network, frames = Autoencoder("seq2seq").eval(), torch.rand(8, 1, 128, 128)
    predicted = network(frames, 1)
    assert predicted.shape == (4, 1, 128, 128)
    assert torch.equal(network(torch.cat([frames[:4], 1 - frames[4:]]), 1), predicted)
    assert not torch.equal(network(torch.cat([1 - frames[:1], frames[1:]]), 1), predicted)


@pytest.mark.parametrize(
    ("options", "encoder", "decoder"),
    [
        (("ae", "gru", 2, False), "...RR", "RR..."),
        (("ae", "rnn", 3, True), "..RRR", "....."),
        (("bi", "lstm", 1, False), "....B", "B...."),
        (("2d",), ".....", "....."),
    ],
)
def test_recurrent_layers_are_adjacent_to_the_bottleneck(options, encoder, decoder):
    network, symbols = Autoencoder(*options), {Recurrent: "R", Bidirectional: "B"}
    for layers, expected in ((network.encoder, encoder), (network.decoder, decoder)):
        assert "".join(symbols.get(type(layer), ".") for layer in layers) == expected


@pytest.mark.parametrize(
    ("backbone", "count", "channels"), [("mobilenetv2", 10, 24), ("resnet50", 12, 256)]
)
def test_shift_moves_an_eighth_each_way_within_a_clip(backbone, count, channels):
    blocks = [
        block for block in Tar(["normal", "x"], backbone).blocks if isinstance(block, ShiftedBlock)
    ]
    assert len(blocks) == count
    frames, fold = torch.arange(6.0).view(6, 1, 1, 1).repeat(1, channels, 1, 1), channels // 8
    shifted = blocks[0].apply_shift(frames, frame_count=3)[:, :, 0, 0]
    assert shifted[1].tolist() == [2] * fold + [0] * fold + [1] * 6 * fold
    assert (shifted[2].max(), shifted[3].min()) == (2, 3)


@pytest.mark.parametrize(
    ("backbone", "name"), [("mobilenetv2", "mobilenetv2_100"), ("resnet50", "resnet50")]
)
def test_backbone_without_shift_matches_timm(backbone, name, monkeypatch):
    model = timm.create_model(
        name, **{"zero_init_last": False} if backbone == "resnet50" else {}
    ).train()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    frames = torch.randn(2, 3, 64, 64)
    actual = Tar(["normal", "x"], backbone, shift=False).extract_features(frames[None])[0]
    torch.testing.assert_close(
        actual, model.forward_features(frames).amax(dim=(2, 3)), atol=0.02, rtol=0.01
    )
