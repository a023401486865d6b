-- A fixed text, encrypted under each key that has been used. A process that cannot decrypt them all does not start.
CREATE TABLE key_checks (
    encrypted_text text NOT NULL
);
