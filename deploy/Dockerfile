# From the repository's root: docker build --file deploy/Dockerfile --tag stipule .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source --features cluster --root /built

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home stipule
COPY --from=build /built/bin/stipule /usr/local/bin/
USER stipule
WORKDIR /project
ENTRYPOINT ["stipule"]
CMD ["worker"]
