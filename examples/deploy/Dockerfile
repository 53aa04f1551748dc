# From the repository's root: docker build -f examples/deploy/Dockerfile -t awning .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && install --strip target/release/awning /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/awning awning
COPY --from=build /usr/local/bin/awning /usr/local/bin/
USER 10001:10001
WORKDIR /var/lib/awning
# These are not loopback, so the proxy starts only once it has keys and an admin token.
ENV AWNING_LISTEN=0.0.0.0:8640 AWNING_ADMIN_LISTEN=0.0.0.0:8641
EXPOSE 8640 8641
ENTRYPOINT ["awning"]
CMD ["serve"]
