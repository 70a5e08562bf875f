# Adds the device library to an image from pytorch.Dockerfile. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t paceline:dev .
#   docker build -f deploy/pytorch.Dockerfile -t my-trainer:1 examples
#   docker build -f deploy/cuda.Dockerfile -t my-trainer:1-cuda .
#
# On Linux, PyPI's PyTorch brings CUDA's libraries and NCCL, and the node brings the driver.

ARG TRAINER=my-trainer:1
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS compiled
# A file that the builder has mounted, to point apt at a mirror or a proxy.
ARG APT_CONFIG
COPY scripts/install-packages /usr/local/sbin/
RUN install-packages build \
 && apt-get -qq install --yes --no-install-recommends python3-venv >/dev/null
WORKDIR /src
COPY . .
RUN CUDAToolkit_ROOT=$(scripts/cuda-toolkit --own) \
    cmake --preset release -DBUILD_TESTING=OFF -DPACELINE_CUDA=ON \
 && cmake --build --preset release --target paceline_cuda \
 && install -D --strip -t /out/lib build/lib/libpaceline_cuda.so

FROM ${TRAINER}
USER 0
ARG APT_CONFIG
# Without these, NCCL uses TCP where there is InfiniBand.
RUN apt-get -qq update \
 && apt-get -qq install --yes --no-install-recommends libibverbs1 ibverbs-providers >/dev/null \
 && rm -rf /var/lib/apt/lists/*
USER 65532:65532
# Beside libpaceline.so, which looks for it there, under both of its paths.
COPY --from=compiled /out/ /opt/paceline/
COPY --from=compiled /out/ /usr/local/
# "utility" is NVML, by which a worker finds its GPUs. Which GPUs is left to whoever runs the image.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
