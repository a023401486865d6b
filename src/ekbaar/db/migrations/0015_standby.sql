-- A commit waits for the synchronous standby only if it wrote something. Setting this is the least that counts
-- as a write: it takes no row's lock, leaves no dead row, and is unseen by logical decoding. Its value means nothing.
CREATE SEQUENCE standby_waits;
-- Every connection uses it before anything else, even one whose role has yet to be granted its tables.
GRANT UPDATE ON SEQUENCE standby_waits TO PUBLIC;
