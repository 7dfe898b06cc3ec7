# `./dev image` and `./dev image cpu` build these. So do, from the repository's root:
#   docker build -f docker/Dockerfile -t remul:cuda .
#   docker build -f docker/Dockerfile -t remul:cpu --build-arg DEVICES=cpu .

# These two must be of one release of Debian or Ubuntu.
ARG BUILD_BASE=docker.io/library/debian:12-slim
ARG RUN_BASE=docker.io/library/debian:12-slim
# cuda or cpu.
ARG DEVICES=cuda

# /opt/cuda is the toolkit, and /opt/runtime what the daemon loads of it. For the CPU both are empty.
FROM ${BUILD_BASE} AS toolkit
ARG DEVICES
COPY docker/cuda-packages.txt docker/fetch_cuda.sh /src/
RUN mkdir /opt/cuda /opt/runtime && if [ "${DEVICES}" != cpu ]; then /src/fetch_cuda.sh; fi

FROM ${BUILD_BASE} AS compilers
WORKDIR /src/remul
COPY tools/setup.sh tools/
RUN bash -ec 'root=$PWD && source tools/setup.sh && need_packages "${build_packages[@]}"'

FROM compilers AS build
COPY . .
# As CMake takes them, such as 90-real. Empty is all that remul supports.
ARG CUDAARCHS=
RUN --mount=type=bind,from=toolkit,source=/opt/cuda,target=/opt/cuda \
    --mount=type=cache,target=/ccache \
    CCACHE_DIR=/ccache docker/build_daemon.sh

FROM ${RUN_BASE} AS base-cpu

FROM ${RUN_BASE} AS base-cuda
COPY --from=toolkit /opt/runtime/ /usr/local/
# The NVIDIA container toolkit reads these, and some clusters mount the driver in that folder.
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM base-${DEVICES}
COPY --from=build /opt/packages.txt /tmp/
# Packages follow the release of the base.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get satisfy -y --no-install-recommends "$(cat /tmp/packages.txt)" \
    && apt-get clean \
    && rm -r /tmp/packages.txt /var/lib/apt/lists/* \
    && useradd --uid 7365 --user-group --no-create-home remul \
    && install -d -o remul -g remul /run/remul /var/lib/remul
COPY --from=build /opt/remul/ /usr/local/
ARG DEVICES
# With "cuda", a container that has no GPU fails at once.
ENV REMULD_DEVICES=${DEVICES} \
    REMULD_LISTEN=0.0.0.0:7365 \
    REMULD_METRICS=0.0.0.0:9365 \
    REMULD_SOCKET=/run/remul/remul.sock
USER 7365:7365
EXPOSE 7365 9365
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["remuld", "--probe"]
ENTRYPOINT ["remuld"]
