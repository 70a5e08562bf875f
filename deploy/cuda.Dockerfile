# Readies an image from pytorch.Dockerfile for GPUs and InfiniBand. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t paceline:dev .
#   docker build -f deploy/pytorch.Dockerfile -t my-trainer:1 examples
#   docker build -f deploy/cuda.Dockerfile -t my-trainer:1-cuda .
#
# On Linux, PyPI's PyTorch brings CUDA's libraries and NCCL, and the node brings the driver.

ARG TRAINER=my-trainer:1
FROM ${TRAINER}
RUN test -f /opt/paceline/lib/libpaceline_cuda.so \
 || { echo "This Paceline has no device library. Build its image with make image." >&2; exit 1; }
USER 0
# A file that the builder has mounted, to point apt at a mirror or a proxy.
ARG APT_CONFIG
# Without these, NCCL uses TCP where there is InfiniBand.
RUN apt-get -qq update \
 && apt-get -qq install --yes --no-install-recommends libibverbs1 ibverbs-providers >/dev/null \
 && rm -rf /var/lib/apt/lists/*
USER 65532:65532
# "utility" is NVML, by which a worker finds its GPUs. Which GPUs is left to whoever runs the image.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
