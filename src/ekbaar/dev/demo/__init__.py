"""What `ekbaar demo` plays."""
