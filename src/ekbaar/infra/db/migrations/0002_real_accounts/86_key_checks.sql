-- A fixed text under each key that a process has encrypted with. One that cannot open them all does not start.
CREATE TABLE key_checks (
    sealed_text text NOT NULL
);
