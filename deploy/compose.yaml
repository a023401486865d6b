# Ekbaar on one machine. See docs/deploying.md. No secret has a default, and none is kept in the checkout.
name: ekbaar

x-logging: &logging
  driver: local  # which rotates

x-ekbaar: &ekbaar
  build: ..
  read_only: true
  tmpfs: ["/tmp:size=2g"]  # for uploads and reports
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: *logging

x-service: &service
  <<: *ekbaar
  env_file: ${SETTINGS_FOLDER:-/etc/ekbaar}/ekbaar.env
  environment:
    # No TLS, since the database's network is internal to this machine.
    EKBAAR_DATABASE_URL: postgresql://ekbaar_service@database/ekbaar?sslmode=disable
    PGPASSWORD: ${SERVICE_PASSWORD:?}
  volumes: ["witness:/var/lib/ekbaar"]  # the last commit, which must outlive a restore of the database
  networks: [default, database]
  depends_on:
    migrate: {condition: service_completed_successfully}
  restart: unless-stopped
  ulimits: {nofile: 65536}
  # Work in flight is given up to 84 s, with two aggregators at the longest timeout that can be set.
  stop_grace_period: 120s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9100/health/ready')"]
    interval: 10s
    timeout: 5s
    start_period: 30s

x-serve: &serve
  <<: *service
  command: serve --host 0.0.0.0 --port 8000 --metrics-host 0.0.0.0 --metrics-port 9100

services:
  database:
    image: postgres:15
    command: postgres -c max_connections=200 -c shared_buffers=1GB -c max_wal_size=8GB
    environment:
      POSTGRES_PASSWORD: ${SUPERUSER_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --data-checksums
      OWNER_PASSWORD: ${OWNER_PASSWORD:?}
      SERVICE_PASSWORD: ${SERVICE_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
      - ./roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    networks: [database]
    shm_size: 1g
    restart: unless-stopped
    stop_grace_period: 120s
    logging: *logging
    healthcheck:
      # Over TCP, since the server that runs roles.sql listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 5s
      start_period: 60s

  # Of Ekbaar's containers, only this one has the owner's password.
  migrate:
    <<: *ekbaar
    command: migrate
    env_file: ${SETTINGS_FOLDER:-/etc/ekbaar}/ekbaar.env  # An upgrade may encrypt stored rows.
    environment:
      EKBAAR_DATABASE_URL: postgresql://ekbaar@database/ekbaar?sslmode=disable
      PGPASSWORD: ${OWNER_PASSWORD:?}
    networks: [database]
    depends_on:
      database: {condition: service_healthy}

  serve-1: *serve
  serve-2: *serve

  worker:
    <<: *service
    command: worker --metrics-host 0.0.0.0 --metrics-port 9100

  relay:
    <<: *service
    command: relay --metrics-host 0.0.0.0 --metrics-port 9100
    profiles: [kafka]

  nginx:
    image: nginx:stable
    ports: ["0.0.0.0:443:443"]  # Over IPv6, Docker's own proxy would make all callers look like one.
    volumes:
      - ./nginx/nginx.conf:/etc/nginx/nginx.conf:ro
      - ${SETTINGS_FOLDER:-/etc/ekbaar}/tls:/etc/ekbaar/tls:ro
    configs:
      - {source: upstreams, target: /etc/nginx/upstreams.conf}
    depends_on:
      # It looks their addresses up only as it starts.
      serve-1: {condition: service_healthy, restart: true}
      serve-2: {condition: service_healthy, restart: true}
    restart: unless-stopped
    ulimits: {nofile: 65536}
    stop_grace_period: 40s
    security_opt: ["no-new-privileges:true"]
    logging: *logging

configs:
  upstreams:
    content: |
      server serve-1:8000 max_fails=0;
      server serve-2:8000 max_fails=0;

networks:
  database: {internal: true}

volumes:
  witness:
  database:
