"""Types the manual's commands into a shell. Only what a reader would fill in is filled in."""

import os
import sys
from pathlib import Path

from tests.docs.pages import blocks, text_of

OPERATORS = """
export EKBAAR_OPERATOR_KEY=$(ekbaar operators add maker --role finance)
CHECKER=$(ekbaar operators add checker --role finance)
newest() { ekbaar approvals list | grep -o 'apr_[a-z0-9]*' | sort | tail -1; }
adjust() {
    ekbaar approvals ask '{"kind": "adjustment", "reason": "Goodwill", "lines": [
        {"account": "promotions", "debit_paise": 50000}, {"account": "seller_payable:assam-tea", "credit_paise": 50000}
    ]}'
}
"""
BLANKS = {
    "./run ekbaar": "ekbaar",
    "export EKBAAR_OPERATOR_KEY=...": "",
    "ekbaar approvals approve apr_...": 'ekbaar approvals approve $(newest) --key "$CHECKER"',
    "ekbaar approvals reject apr_...": "adjust; ekbaar approvals reject $(newest)",
    "leh-wool": "assam-tea",
    '"pmt_..."': "\"'$PAYMENT'\"",
    '"src_…"': """\"'$(api /recon/files | field '["items"][0]["id"]')'\"""",
    "$SANDBOX_URL": "$SANDBOX",
}
# Stops what a page starts, and ends its waiting with a failure once it is plain that nothing will come.
SUPERVISOR = """
naps=0
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
sleep() { ((++naps < 400)) && command sleep "$@"; }
"""


def typed(installation, script):
    for blank, filled in BLANKS.items():
        script = script.replace(blank, filled)
    result = installation.run(
        *("-euo", "pipefail", "-c", script.replace(".ekbaar/", f"{installation.data.path}/")),
        command=["bash"],
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert '"type":"about:blank"' not in result.stdout
    return result.stdout


def examples_of(page):
    """But for those that start a server, which the test has done."""
    return "\n".join(block for block in blocks(text_of(page), "sh") if "--port" not in block)
