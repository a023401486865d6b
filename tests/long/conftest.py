from tests.backoffice.recon.conftest import open_finance
from tests.processes.conftest import site

__all__ = ["open_finance", "site"]
