from tests.processes.conftest import site
from tests.recon.conftest import open_finance

__all__ = ["open_finance", "site"]
