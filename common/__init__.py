"""What both sides share: windows, networks, the training loop, the model file, metrics."""
