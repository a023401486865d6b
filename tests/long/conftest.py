from tests.backoffice.recon.conftest import open_finance
from tests.processes.conftest import installation

__all__ = ["installation", "open_finance"]
