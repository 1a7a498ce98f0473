"""The networks as step functions: `(frame, *states) -> (output, *states)`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftwatch.features.crops import CROP_SIZE
from shiftwatch.features.model_inputs import (
    GREY_SIZE,
    PREDICTOR_HEIGHT,
    PREDICTOR_WIDTH,
    TAR_SIZE,
    WINDOW_FRAMES,
)
from shiftwatch.features.motion_crop import MOTION_CROP_SIZE
from shiftwatch.inference.bundle import InputType
from shiftwatch_models.networks.autoencoder import Autoencoder
from shiftwatch_models.networks.object_classifier import ObjectClassifier
from shiftwatch_models.networks.predictor import Predictor, compute_forecast_error
from shiftwatch_models.networks.tar import ShiftedBlock, Tar


class Step(nn.Module):
    frame_shape: tuple[int, ...]
    delay_frames: int
    input_type: InputType = "motion"

    def create_initial_states(self) -> list[Tensor]:
        """Returns the zero states of a new stream."""
        raise NotImplementedError


class ObjectStep(Step):
    """The object classifier, which has no state. Its input is `features.crops`'s."""

    frame_shape = (1, 3, CROP_SIZE, CROP_SIZE)
    delay_frames = 0
    input_type = "colour"

    def __init__(self, network: ObjectClassifier) -> None:
        super().__init__()
        self.network = network

    def create_initial_states(self) -> list[Tensor]:
        return []

    def forward(self, frame: Tensor) -> tuple[Tensor]:
        return (self.network(frame),)


class TarStep(Step):
    """Streams the bidirectional shift exactly, and outputs logits.

    Each shifted block stores its last input and an eighth of the input before that. It needs the
    next frame too, so each block delays the output by one frame.
    """

    def __init__(self, network: Tar) -> None:
        super().__init__()
        self.network, self.input_type = network, network.form
        size = MOTION_CROP_SIZE if network.form == "crop" else TAR_SIZE
        self.frame_shape = (1, 3, size, size)
        self.delay_frames = sum(isinstance(block, ShiftedBlock) for block in network.blocks)

    def create_initial_states(self) -> list[Tensor]:
        states = []
        x = self.network.stem(torch.zeros(self.frame_shape))
        for block in self.network.blocks:
            if isinstance(block, ShiftedBlock):
                states += [x, x[:, : block.fold]] if block.fold else [x]
            else:
                x = block(x)
        features = self.network.extract_frame_features(x)
        states.append(features[:, None].expand(-1, WINDOW_FRAMES - 1, -1))
        return [torch.zeros(state.shape) for state in states]

    def forward(self, frame: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        x = self.network.stem(frame)
        previous_states, next_states = iter(states), []
        for block in self.network.blocks:
            if isinstance(block, ShiftedBlock):
                current = shifted = next(previous_states)
                next_states.append(x)
                if fold := block.fold:
                    next_states.append(current[:, fold : 2 * fold])
                    parts = x[:, :fold], next(previous_states), current[:, 2 * fold :]
                    shifted = torch.cat(parts, dim=1)
                x = block.apply_residual(current, shifted)
            else:
                x = block(x)
        features = self.network.extract_frame_features(x)
        window = torch.cat([next(previous_states), features[:, None]], dim=1)
        return self.network.classify_features(window), *next_states, window[:, 1:]


class PredictorStep(Step):
    """Outputs the error of the previous step's forecast of this frame, per cell."""

    frame_shape = (1, 2, PREDICTOR_HEIGHT, PREDICTOR_WIDTH)
    delay_frames = 0

    def __init__(self, network: Predictor) -> None:
        super().__init__()
        self.network = network

    def create_initial_states(self) -> list[Tensor]:
        forecast = torch.zeros(self.frame_shape)
        return [forecast, *self.network.create_initial_states(forecast)]

    def forward(
        self, frame: Tensor, forecast: Tensor, fine: Tensor, coarse: Tensor
    ) -> tuple[Tensor, ...]:
        state = self.network.update_states(frame, (fine, coarse))
        next_forecast = next(self.network.generate_forecasts(frame, state))
        return compute_forecast_error(forecast, frame), next_forecast, *state


class AutoencoderStep(Step):
    """Outputs the squared error of each output frame of a window, averaged over 4x4 blocks."""

    input_type = "grey"

    def __init__(self, network: Autoencoder) -> None:
        super().__init__()
        self.network = network
        self.frame_shape = (1, network.window_frames, GREY_SIZE, GREY_SIZE)
        self.delay_frames = network.output_frames - 1

    def create_initial_states(self) -> list[Tensor]:
        return []

    def forward(self, frame: Tensor) -> tuple[Tensor]:
        errors = self.network.compute_squared_error(
            frame.reshape(-1, 1, GREY_SIZE, GREY_SIZE), clip_count=1
        )
        return (functional.avg_pool2d(errors, 4).reshape(1, -1, GREY_SIZE // 4, GREY_SIZE // 4),)
