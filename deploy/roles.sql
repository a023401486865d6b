-- The database and its two roles. Run it once with psql, as a superuser. It fails if a password is not given.
\set ON_ERROR_STOP on
\getenv owner_password OWNER_PASSWORD
\getenv service_password SERVICE_PASSWORD

BEGIN;
SET LOCAL log_min_error_statement = panic;  -- or a failure would put a password in the server's log
CREATE ROLE ekbaar LOGIN PASSWORD :'owner_password';
CREATE ROLE ekbaar_service LOGIN PASSWORD :'service_password';
COMMIT;

CREATE DATABASE ekbaar OWNER ekbaar ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE ekbaar FROM PUBLIC;
GRANT CONNECT, TEMPORARY ON DATABASE ekbaar TO ekbaar_service;
-- The detail of an error quotes the row, contacts and all.
ALTER DATABASE ekbaar SET log_error_verbosity = terse;
