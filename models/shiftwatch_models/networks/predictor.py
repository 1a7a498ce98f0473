"""The default regularity model: a Seq2Seq ConvGRU that forecasts optical flow."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftwatch.features.model_inputs import PREDICTOR_HEIGHT, PREDICTOR_WIDTH
from shiftwatch_models.networks.cells import ConvGru

State = tuple[Tensor, Tensor]
FINE_CHANNELS, COARSE_CHANNELS = 24, 32


class Predictor(nn.Module):
    """A two-level recurrent encoder, and a recurrent decoder that starts from its state.

    Unlike the paper's, the encoder's state is carried along the whole stream, and the output
    has skip connections from the fine level and from the newest frame.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Conv2d(2, 16, 4, 2, padding=1), nn.LeakyReLU(0.1))
        self.fine = ConvGru(16, FINE_CHANNELS)
        self.coarse = ConvGru(FINE_CHANNELS, COARSE_CHANNELS, stride=2)
        self.lift = nn.ConvTranspose2d(COARSE_CHANNELS, 8, 2, 2)
        self.decoder = ConvGru(8, FINE_CHANNELS)
        self.expand = nn.ConvTranspose2d(FINE_CHANNELS, 16, 2, 2)
        self.output = nn.Conv2d(16 + 2, 2, 3, padding=1)

    @property
    def options(self) -> dict[str, object]:
        return {}

    def create_initial_states(self, flow: Tensor) -> State:
        """Zero states for a batch like `flow`, which is (batch, 2, 24, 40)."""
        height, width = PREDICTOR_HEIGHT, PREDICTOR_WIDTH
        return (
            flow.new_zeros(len(flow), FINE_CHANNELS, height // 2, width // 2),
            flow.new_zeros(len(flow), COARSE_CHANNELS, height // 4, width // 4),
        )

    def update_states(self, flow: Tensor, state: State) -> State:
        fine = self.fine(self.embed(flow), state[0])
        return fine, self.coarse(fine, state[1])

    def generate_forecasts(self, flow: Tensor, state: State) -> Iterator[Tensor]:
        """Yields forecasts of the frames after `flow`, in order, without end."""
        hidden, context = state[0], self.lift(state[1])
        while True:
            hidden = self.decoder(context, hidden)
            detail = functional.leaky_relu(self.expand(hidden), 0.1)
            flow = self.output(torch.cat([detail, flow], dim=1))
            yield flow


def compute_forecast_error(forecast: Tensor, flow: Tensor) -> Tensor:
    """(batch, 1, 24, 40): the endpoint error between two flow fields."""
    difference = forecast - flow
    return ((difference * difference).sum(dim=1, keepdim=True) + 1e-6).sqrt()
