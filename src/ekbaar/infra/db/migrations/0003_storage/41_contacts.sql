-- Contacts, the fields of a next action, and evidence are encrypted by the next three steps. See payments/contacts.py.

DROP INDEX checkouts_by_phone;
ALTER TABLE checkouts ADD phone_hash bigint, ADD email_hash bigint, ADD contacts_ciphertext bytea;
ALTER TABLE dispute_evidence ADD size_bytes integer, ADD ciphertext bytea;
ALTER TABLE dispute_evidence ALTER ciphertext SET STORAGE EXTERNAL;  -- It does not compress.
