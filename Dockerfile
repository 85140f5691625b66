FROM rust:1.100-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY migrations migrations
COPY config config
COPY examples/embedded examples/embedded
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked --bin heddle && cp target/release/heddle /heddle

FROM debian:bookworm-slim
# Certificates for calling models and tools, and curl for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 --no-create-home heddle \
    && install -d -o heddle /data
COPY --from=build /heddle /usr/local/bin/heddle
# The ticket assistant. Mount your own project over it.
COPY config /config
ENV HEDDLE_CONFIG=/config HEDDLE_LISTEN=0.0.0.0:7420 DATABASE_URL=sqlite:///data/heddle.db
USER 10001
WORKDIR /data
EXPOSE 7420
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:7420/readyz"]
ENTRYPOINT ["heddle"]
CMD ["serve"]
