-- The database and its two roles. Run it once with psql, as a role that has CREATEROLE and CREATEDB, or as a superuser.
-- It fails if a password is not given.
\set ON_ERROR_STOP on
\getenv owner_password OWNER_PASSWORD
\getenv service_password SERVICE_PASSWORD
SELECT has_parameter_privilege('log_min_error_statement', 'SET') AS may_hide_statements,
       has_parameter_privilege('log_error_verbosity', 'SET') AS may_hide_details \gset

BEGIN;
\if :may_hide_statements
SET LOCAL log_min_error_statement = panic;  -- or a failure would put a password in the server's log
\endif
CREATE ROLE ekbaar LOGIN PASSWORD :'owner_password';
CREATE ROLE ekbaar_service LOGIN PASSWORD :'service_password';
GRANT ekbaar TO CURRENT_USER;  -- Only a member may make a database for it.
COMMIT;

CREATE DATABASE ekbaar OWNER ekbaar ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE ekbaar FROM PUBLIC;
GRANT CONNECT, TEMPORARY ON DATABASE ekbaar TO ekbaar_service;
-- The detail of an error quotes the row, with the buyer's id and device.
\if :may_hide_details
ALTER DATABASE ekbaar SET log_error_verbosity = terse;
\else
\warn 'Set log_error_verbosity = terse in your host''s parameters. Until then, the server''s log can quote a row.'
\endif
