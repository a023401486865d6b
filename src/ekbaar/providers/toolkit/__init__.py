"""What a connector may use."""
