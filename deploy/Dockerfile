# From the project's root: docker build --file deploy/Dockerfile --tag rutter .
FROM node:22-bookworm-slim AS node

FROM rust:1.95-bookworm AS build
COPY --from=node /usr/local /opt/node
ENV PATH=/opt/node/bin:$PATH RUTTER_WEB=require
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin rutter

# Commands run in this image. Build yours on it, with the compilers that your projects need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git python3 tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home rutter \
    && install --directory --owner rutter --group rutter --mode 700 /var/lib/rutter
COPY --from=build /source/target/release/rutter /usr/local/bin/rutter
ENV RUTTER_HOME=/var/lib/rutter LANG=C.UTF-8
USER 10001:10001
# As process 1, tini reaps what sandboxes leave behind.
ENTRYPOINT ["tini", "--", "rutter"]
