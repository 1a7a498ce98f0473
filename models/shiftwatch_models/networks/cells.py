"""Convolutional recurrent cells, after Ravi and Karray (2021)."""

import torch
from torch import Tensor, nn


def create_convolution(
    input_channels: int,
    output_channels: int,
    stride: int = 1,
    padding: int = 1,
    output_padding: int | None = None,
) -> nn.Module:
    """A 3x3 convolution. It is transposed if `output_padding` is not None."""
    if output_padding is None:
        return nn.Conv2d(input_channels, output_channels, 3, stride, padding)
    return nn.ConvTranspose2d(
        input_channels, output_channels, 3, stride, padding, output_padding=output_padding
    )


class Cell(nn.Module):
    """The W_x * X terms of all gates are one convolution, and the W_h * H terms another.

    Only the first has a stride or is transposed, so the state has the output's size.
    """

    GATE_COUNT: int
    STATE_COUNT = 1

    def __init__(
        self,
        input_channels: int,
        channels: int,
        stride: int = 1,
        padding: int = 1,
        output_padding: int | None = None,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.from_input = create_convolution(
            input_channels, self.GATE_COUNT * channels, stride, padding, output_padding
        )
        self.from_state = nn.Conv2d(channels, self.GATE_COUNT * channels, 3, padding=1, bias=False)

    def update_state(self, input_terms: Tensor, state: Tensor) -> Tensor:
        """Returns the next state. `input_terms` is `from_input` of this step's input."""
        raise NotImplementedError

    def compute_output(self, state: Tensor) -> Tensor:
        return state

    def create_initial_state(self, input_terms: Tensor) -> Tensor:
        batch_size, _, height, width = map(int, input_terms.shape)
        return torch.zeros(
            batch_size, self.STATE_COUNT * self.channels, height, width, device=input_terms.device
        )

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return self.update_state(self.from_input(x), state)


class ConvRnn(Cell):
    """Eq. 1."""

    GATE_COUNT = 1

    def __init__(
        self,
        input_channels: int,
        channels: int,
        stride: int = 1,
        padding: int = 1,
        output_padding: int | None = None,
    ) -> None:
        super().__init__(input_channels, channels, stride, padding, output_padding)
        self.to_output = create_convolution(channels, channels)

    def update_state(self, input_terms: Tensor, state: Tensor) -> Tensor:
        return torch.tanh(input_terms + self.from_state(state))

    def compute_output(self, state: Tensor) -> Tensor:
        return torch.sigmoid(self.to_output(state))


class ConvLstm(Cell):
    """Eq. 2. The state is H and then C, and a peephole has one weight for each channel."""

    GATE_COUNT, STATE_COUNT = 4, 2

    def __init__(
        self,
        input_channels: int,
        channels: int,
        stride: int = 1,
        padding: int = 1,
        output_padding: int | None = None,
    ) -> None:
        super().__init__(input_channels, channels, stride, padding, output_padding)
        self.w_ci, self.w_cf, self.w_co = (
            nn.Parameter(torch.zeros(1, channels, 1, 1)) for _ in range(3)
        )

    def update_state(self, input_terms: Tensor, state: Tensor) -> Tensor:
        h, c = state.split(self.channels, dim=1)
        z_i, z_f, z_c, z_o = (input_terms + self.from_state(h)).split(self.channels, dim=1)
        i = torch.sigmoid(z_i + self.w_ci * c)
        f = torch.sigmoid(z_f + self.w_cf * c)
        c = f * c + i * torch.tanh(z_c)
        o = torch.sigmoid(z_o + self.w_co * c)
        return torch.cat([o * torch.tanh(c), c], dim=1)

    def compute_output(self, state: Tensor) -> Tensor:
        return state[:, : self.channels]


class ConvGru(Cell):
    """Eq. 3."""

    GATE_COUNT = 3

    def update_state(self, input_terms: Tensor, state: Tensor) -> Tensor:
        x_u, x_r, x_a = input_terms.split(self.channels, dim=1)
        h_u, h_r, h_a = self.from_state(state).split(self.channels, dim=1)
        update = torch.sigmoid(x_u + h_u)
        reset = torch.sigmoid(x_r + h_r)
        candidate = torch.tanh(reset * h_a + x_a)
        return candidate + update * (state - candidate)


CELLS: dict[str, type[Cell]] = {"rnn": ConvRnn, "lstm": ConvLstm, "gru": ConvGru}
