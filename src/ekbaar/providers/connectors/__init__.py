"""The built-in connectors. Like any other, they are reached only through their entry points in pyproject.toml."""
