# Heddle on Postgres, serving ./config. docs/operations.md has the commands.
services:
  heddle:
    build: .
    ports: ["127.0.0.1:7420:7420"]
    environment:
      HEDDLE_API_KEY: ${HEDDLE_API_KEY:?set it to a secret, such as openssl rand -hex 24 gives}
      DATABASE_URL: postgres://heddle@postgres/heddle
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to a secret, such as openssl rand -hex 24 gives}
      DESK_URL: ${DESK_URL:-http://desk:7421}
      MODEL_PROVIDER: ${MODEL_PROVIDER:-}
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
    volumes: ["./config:/config:ro"]
    depends_on:
      postgres: { condition: service_healthy }
    restart: unless-stopped
    # Longer than `server.drain`, so that calls in flight can finish.
    stop_grace_period: 30s

  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: heddle
      POSTGRES_PASSWORD: *password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the socket also answers while the database is still being created.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "heddle"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # Stands in for the service desk that the ticket assistant calls. Remove it with your own project.
  desk:
    build: .
    command: ["desk", "--listen", "0.0.0.0:7421"]
    healthcheck: { disable: true }
    restart: unless-stopped

volumes:
  postgres:
