"""Decides from the flow that everything only travels, so that TAR need not run."""

import cv2
import numpy as np

from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.model_inputs import PREDICTOR_HEIGHT, PREDICTOR_WIDTH
from shiftwatch.features.motion_crop import ENERGY_DECAY

MIN_INCOHERENCE = 0.1
"""Traffic stays below it. All but the faintest fights exceed it within a second."""
_NEIGHBOURHOOD_BLOCKS = (5, 5)


class CoherenceGate:
    """Compares net with total flow, over about a second and a person's surroundings."""

    def __init__(self) -> None:
        self._sums = np.zeros((PREDICTOR_HEIGHT, PREDICTOR_WIDTH, 3), np.float32)
        """Decaying sums of x velocity, y velocity and speed."""

    def detect_incoherence(self, features: FrameFeatures) -> bool:
        """Call it for every frame."""
        self._sums *= ENERGY_DECAY
        if not features.has_motion:
            return False
        self._sums += cv2.merge([*features.block_flow, features.block_speeds])
        net_x, net_y, total = cv2.split(cv2.blur(self._sums, _NEIGHBOURHOOD_BLOCKS))
        # Weighting by `total` favours the strongest motion, as TAR's crop does.
        net_energy = np.vdot(np.hypot(net_x, net_y), total)
        return bool(net_energy < (1 - MIN_INCOHERENCE) * np.vdot(total, total))
