-- The data key of each encryption key that has been rotated out. Bulk data that was written under it stays as it is.
CREATE TABLE retired_data_keys (
    encrypted_key text NOT NULL
);
