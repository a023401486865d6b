"""Points ordinary commands at a dev stack. `find_installation` loads it by the `ekbaar.dev_stacks` entry point."""

from functools import partial

from ekbaar.app.cli.installation import Installation
from ekbaar.core.settings import Settings
from ekbaar.devkit.stack.folder import DevFolder, dev_settings, with_notifier
from ekbaar.devkit.stack.restart import catch_up_if_stopped


def find_dev_stack(settings: Settings) -> Installation | None:
    """None if `database_url` is not the dev stack's own: the command is then for another installation."""
    folder = DevFolder(settings.data_dir)
    state, addresses = folder.read_state(), folder.read_addresses()
    given_url = settings.database_url and settings.database_url.get_secret_value()
    if state is None or given_url not in (None, addresses and addresses.database_url):
        return None
    return Installation(
        dev_settings(with_notifier(settings), state),
        folder.runtime(),
        is_dev=True,
        before_payout_run=partial(catch_up_if_stopped, folder=folder),
    )
