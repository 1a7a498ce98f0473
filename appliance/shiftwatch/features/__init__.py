"""Per-frame features: masks, optical flow and model inputs."""
