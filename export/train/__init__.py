"""Training recipes. Only this package needs PyTorch."""
