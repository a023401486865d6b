"""Tools for development and testing. Nothing that production runs imports them."""
