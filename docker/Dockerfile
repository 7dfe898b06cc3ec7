# From the repository's root:
#   docker build -f docker/Dockerfile -t remul:cuda .
#   docker build -f docker/Dockerfile -t remul:cpu --build-arg DEVICES=cpu \
#     --build-arg BUILD_BASE=debian:12-slim --build-arg RUN_BASE=debian:12-slim .

# These two must be of one release of the distribution and of CUDA.
ARG BUILD_BASE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG RUN_BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04

FROM ${BUILD_BASE} AS build
WORKDIR /src/remul
COPY . .
RUN ./dev package deb

FROM ${RUN_BASE}
ARG DEVICES=cuda
COPY --from=build /src/remul/build/dist/*.deb /tmp/remul.deb
# Packages follow the release of the base.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/remul.deb \
    && rm -r /tmp/remul.deb /var/lib/apt/lists/* \
    && useradd --uid 7365 --user-group --no-create-home remul \
    && install -d -o remul -g remul /run/remul /var/lib/remul
# With "cuda", a container that has no GPU fails at once.
ENV REMULD_DEVICES=${DEVICES} \
    REMULD_LISTEN=0.0.0.0:7365 \
    REMULD_METRICS=0.0.0.0:9365 \
    REMULD_SOCKET=/run/remul/remul.sock
USER 7365:7365
EXPOSE 7365 9365
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["remuld", "--probe"]
ENTRYPOINT ["remuld"]
