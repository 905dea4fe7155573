"""Many callers through one model, over WebSockets. Nothing here imports PyTorch."""
