"""Each check lists the differences that exist now. `findings.py` turns them into cases."""
