FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/ekbaar UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /build
# The dependencies first, so that a change to the source does not fetch them again.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra kafka --no-install-project
COPY README.md LICENSE ./
COPY src src
RUN uv sync --locked --no-dev --extra kafka --no-editable

# It has no PostgreSQL server, so it needs EKBAAR_DATABASE_URL. It writes only to /tmp and its data folder.
FROM python:3.11-slim-bookworm
COPY --from=build /opt/ekbaar /opt/ekbaar
RUN install -d -m 700 -o 10001 -g 10001 /var/lib/ekbaar
VOLUME /var/lib/ekbaar
ENV PATH=/opt/ekbaar/bin:$PATH EKBAAR_DATA_DIR=/var/lib/ekbaar
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["ekbaar"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
