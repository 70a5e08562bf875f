# The image of the operator and of a job's pods. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t paceline:dev .

ARG BASE=debian:bookworm-slim
# The stage that supplies the program: "compiled", or "prebuilt" as in `make image` on Debian 12.
ARG PROGRAM=compiled

FROM ${BASE} AS toolchain
# A file that the builder has mounted, to point apt at a mirror or a proxy.
ARG APT_CONFIG
COPY scripts/install-packages /usr/local/sbin/
RUN install-packages build

FROM toolchain AS compiled
WORKDIR /src
COPY . .
RUN cmake --preset release -DBUILD_TESTING=OFF \
 && cmake --build --preset release --target bin/paceline \
 && install -D --strip -t /out/bin build/bin/paceline \
 && install -D --strip -t /out/lib build/lib/libpaceline.so \
 && install -D --mode=644 -t /out/include trainer/paceline.h \
 && mkdir -p /out/share/paceline \
 && cp -r python /out/share/paceline/

# Here the context is not the repository, but a directory with bin/, lib/, include/ and share/.
FROM scratch AS prebuilt
COPY . /out/

FROM ${PROGRAM} AS program

FROM ${BASE} AS runtime
ARG APT_CONFIG
# OpenBLAS is loaded with dlopen, so the linker's list lacks it.
RUN apt-get -qq update \
 && DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends \
      ca-certificates dataset-fashion-mnist libabsl20220623 libcpprest2.10 libcurl4 libfmt9 \
      libgrpc++1.51 \
      libhwy1 libopenblas0-pthread libprometheus-cpp-core1.0 libprotobuf32 libspdlog1.10 libssl3 \
      libutf8proc2 libxxhash0 libyaml-cpp0.7 zlib1g >/dev/null \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log \
 && echo 'paceline:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd \
 && echo 'paceline:x:65532:' >>/etc/group

FROM runtime
COPY --from=program /out/ /usr/local/
# A library that is missing from the list above fails the build here, and not a pod later.
RUN ldconfig && paceline --version
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# For an image that adds Python: see pytorch.Dockerfile.
ENV PYTHONPATH=/usr/local/share/paceline/python
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["paceline"]
