"""The nine architectures of Ravi and Karray (2021), and their 2D autoencoder baseline.

Tensors are (frames * clips, channels, height, width), in time-major order. Time-distributed layers
see one large batch, and recurrent layers split it by time step.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftwatch_models.networks.cells import CELLS, Cell, create_convolution

# Nothing is padded, so the sizes are 128, 63, 31, 15, 7 and 5.
CHANNELS = (1, 64, 64, 64, 96, 96)
STRIDES = (2, 2, 2, 2, 1)
AUTOENCODER_WINDOW_FRAMES, CONTEXT_FRAMES = 8, 4


class TimeDistributed(nn.Sequential):
    """Applies its layers to each frame independently."""

    def forward(self, x: Tensor, clip_count: int) -> Tensor:  # type: ignore[override]
        return super().forward(x)  # type: ignore[no-any-return,no-untyped-call]


class Recurrent(nn.Module):
    """Unrolls a cell over each clip, from a zero state."""

    def __init__(self, cell: Cell, backward: bool = False) -> None:
        super().__init__()
        self.cell, self.direction = cell, -1 if backward else 1

    def forward(self, x: Tensor, clip_count: int) -> Tensor:
        step_terms = self.cell.from_input(x).split(clip_count)
        state, states = self.cell.create_initial_state(step_terms[0]), []
        for input_terms in step_terms[:: self.direction]:
            state = self.cell.update_state(input_terms, state)
            states.append(state)
        return self.cell.compute_output(torch.cat(states[:: self.direction]))


class Bidirectional(nn.Module):
    """Section 3.3: the mean of a forward cell and a time-reversed cell."""

    def __init__(self, forward: Cell, backward: Cell) -> None:
        super().__init__()
        self.ahead, self.back = Recurrent(forward), Recurrent(backward, backward=True)

    def forward(self, x: Tensor, clip_count: int) -> Tensor:
        total: Tensor = self.ahead(x, clip_count) + self.back(x, clip_count)
        return total * 0.5


class Autoencoder(nn.Module):
    """`arch` is "ae", "bi", "seq2seq" or "2d". The paper's L_R is `recurrent_layers`, and its
    DUT = Y is `plain_decoder`.
    """

    def __init__(
        self,
        arch: str = "seq2seq",
        cell: str = "gru",
        recurrent_layers: int = 2,
        plain_decoder: bool = False,
    ) -> None:
        super().__init__()
        self.options: dict[str, object] = {
            "arch": arch,
            "cell": cell,
            "recurrent_layers": recurrent_layers,
            "plain_decoder": plain_decoder,
        }
        self.is_predictive = arch == "seq2seq"
        self.window_frames = 1 if arch == "2d" else AUTOENCODER_WINDOW_FRAMES
        self.output_frames = self.window_frames - CONTEXT_FRAMES * self.is_predictive
        """The number of frames at the window's end that it reconstructs or predicts."""

        def create_layer(depth: int, is_decoder: bool) -> nn.Module:
            input_channels, output_channels = CHANNELS[depth : depth + 2]
            if is_decoder:
                input_channels, output_channels = output_channels, input_channels
            output_padding = (
                int(depth == 0) if is_decoder else None
            )  # 63 pixels would become only 127
            shape = (input_channels, output_channels, STRIDES[depth], 0, output_padding)
            if is_decoder and depth == 0:
                return TimeDistributed(create_convolution(*shape), nn.Sigmoid())
            near_bottleneck = depth >= len(STRIDES) - recurrent_layers
            if arch == "2d" or not near_bottleneck or (is_decoder and plain_decoder):
                return TimeDistributed(
                    create_convolution(*shape), nn.BatchNorm2d(output_channels), nn.LeakyReLU()
                )
            if arch == "bi":
                return Bidirectional(CELLS[cell](*shape), CELLS[cell](*shape))
            return Recurrent(CELLS[cell](*shape))

        depths = range(len(STRIDES))
        self.encoder = nn.ModuleList(create_layer(depth, False) for depth in depths)
        self.decoder = nn.ModuleList(create_layer(depth, True) for depth in reversed(depths))

    def forward(self, x: Tensor, clip_count: int) -> Tensor:
        """A window of frames from 0 to 1 -> its estimate of the last `output_frames` frames."""
        if self.is_predictive:
            x = x[: CONTEXT_FRAMES * clip_count]
        for layer in self.encoder:
            x = layer(x, clip_count)
        first, *others = self.decoder
        x = (
            self._unroll_decoder(first, x[-clip_count:], clip_count)
            if self.is_predictive
            else first(x, clip_count)
        )
        for layer in others:
            x = layer(x, clip_count)
        return x

    def _unroll_decoder(self, layer: nn.Module, x: Tensor, clip_count: int) -> Tensor:
        """Section 3.4. The layer is fed the encoder's last output, and then its own, pooled."""
        state, outputs = None, []
        for _ in range(self.output_frames):
            if isinstance(layer, Recurrent):
                input_terms = layer.cell.from_input(x)
                if state is None:
                    state = layer.cell.create_initial_state(input_terms)
                state = layer.cell.update_state(input_terms, state)
                outputs.append(layer.cell.compute_output(state))
            else:
                outputs.append(layer(x, clip_count))
            x = functional.max_pool2d(outputs[-1], 3, stride=1)
        return torch.cat(outputs)

    def compute_squared_error(self, x: Tensor, clip_count: int) -> Tensor:
        """The per-pixel squared error of each output frame."""
        difference: Tensor = self(x, clip_count) - x[-self.output_frames * clip_count :]
        return difference * difference
