"""Authentication and authorisation: API keys, operators, their sign-ins and sessions, and the audit log."""
