"""The built-in connectors, one package for each provider."""
