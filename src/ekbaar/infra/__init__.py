"""What every domain uses: the database, background jobs, events, cases, access control and file readers."""
