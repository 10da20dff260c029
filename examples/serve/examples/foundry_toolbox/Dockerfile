# From the repository's root:
#   docker build --platform linux/amd64 -f examples/serve/examples/foundry_toolbox/Dockerfile -t toolbox-agent .

FROM rust:1.94-bookworm AS build
# npm only fetches the runtime, and stays out of the image.
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /src
COPY . .
ENV COPILOT_SKIP_CLI_DOWNLOAD=1
RUN cargo build --release -p examples-serve --example foundry_toolbox
RUN mkdir -p /out/app \
    && cp target/release/examples/foundry_toolbox /out/app/ \
    && for skill in examples/serve/examples/foundry_toolbox/*/SKILL.md; do cp -r "$(dirname "$skill")" /out/app/; done \
    && XDG_CACHE_HOME=/out/cache /out/app/foundry_toolbox --install-runtime \
    && chmod -R a+rX /out

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 agent
COPY --from=build /out/app /app
COPY --from=build --chown=10001 /out/cache /opt/cache
USER 10001
WORKDIR /app
ENV HOME=/home/agent XDG_CACHE_HOME=/opt/cache COPILOT_KIT_NO_INSTALL=1
EXPOSE 8088
ENTRYPOINT ["/app/foundry_toolbox"]
