from tests.processes.conftest import installation

__all__ = ["installation"]
