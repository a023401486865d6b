"""What Ekbaar expects of any connector, as pytest classes that its package inherits. See docs/connectors.md.

It needs the `contract` extra.
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{each}" for each in ("cards", "disputes", "gateway", "payouts"))
)
