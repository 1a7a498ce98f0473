"""The training loop and each network's recipe."""
