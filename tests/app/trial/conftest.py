from tests.providers.conftest import example_site, installed

__all__ = ["example_site", "installed"]
