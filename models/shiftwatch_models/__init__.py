"""The PyTorch networks, their data sets and their training."""
