"""What a tick costs on this machine."""
