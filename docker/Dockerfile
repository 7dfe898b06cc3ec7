# From the repository's root:
#   docker build -f docker/Dockerfile -t remul:cpu .
#   docker build -f docker/Dockerfile -t remul:cuda --build-arg DEVICES=cuda .
ARG DEVICES=cpu
ARG CPU_BASE=debian:12-slim
# These two must be of one release of the distribution and of CUDA.
ARG CUDA_BUILD_BASE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG CUDA_RUN_BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04

# The tags are in the arguments, and packages follow their base's release.
# hadolint global ignore=DL3006,DL3008
FROM ${CPU_BASE} AS cpu-build
FROM ${CPU_BASE} AS cpu-run
FROM ${CUDA_BUILD_BASE} AS cuda-build
FROM ${CUDA_RUN_BASE} AS cuda-run

FROM ${DEVICES}-build AS build
WORKDIR /src/remul
COPY . .
RUN ./dev package deb

FROM ${DEVICES}-run
ARG DEVICES
COPY --from=build /src/remul/build/dist/*.deb /tmp/remul.deb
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
