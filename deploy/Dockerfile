# The image of the operator and of a job's pods. From the root of the repository:
#
#   docker build -f deploy/Dockerfile -t paceline:dev .

ARG BASE=debian:bookworm-slim
# The stage that supplies the program: "compiled", or "prebuilt" when scripts/image has it at hand.
ARG PROGRAM=compiled
ARG MICROMAMBA=mambaorg/micromamba:2.0.5

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS toolchain
# A file that the builder has mounted, to point apt at a mirror or a proxy.
ARG APT_CONFIG
COPY scripts/install-packages /usr/local/sbin/
RUN install-packages build wheel kit

# The wheel's program, which also runs in the older systems that users' images are made of.
FROM toolchain AS compiled
ARG APT_CONFIG
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN scripts/wheel && scripts/program-tree build-portable /out

# Here the context is not the repository, but what scripts/program-tree has made.
FROM scratch AS prebuilt
COPY . /out/

FROM ${PROGRAM} AS program

FROM ${BASE} AS runtime
ARG APT_CONFIG
RUN apt-get -qq update \
 && DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends \
      ca-certificates dataset-fashion-mnist >/dev/null \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /var/log/apt /var/log/dpkg.log \
 && echo 'paceline:x:65532:65532::/tmp:/usr/sbin/nologin' >>/etc/passwd \
 && echo 'paceline:x:65532:' >>/etc/group

FROM runtime
# The operator copies this tree into pods that have another image.
COPY --from=program /out/ /opt/paceline/
# Only Paceline's own libraries go where the system looks. The others are for the command alone.
RUN mkdir -p /usr/local/share/paceline \
 && ln -s /opt/paceline/bin/paceline /usr/local/bin/ \
 && ln -s /opt/paceline/lib/libpaceline*.so /usr/local/lib/ \
 && ln -s /opt/paceline/include/paceline.h /usr/local/include/ \
 && ln -s /opt/paceline/python /usr/local/share/paceline/ \
 && ldconfig \
 && paceline --version
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# For an image that adds Python: see pytorch.Dockerfile.
ENV PYTHONPATH=/usr/local/share/paceline/python
# A number, since the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["paceline"]
