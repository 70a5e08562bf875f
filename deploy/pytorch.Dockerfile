# Your script and PyTorch, on top of Paceline's image, which has the command and the Python package.
#
#   docker build -f deploy/pytorch.Dockerfile -t my-trainer:1 examples

ARG PACELINE=paceline:dev
FROM ${PACELINE}

USER 0
# A file that the builder has mounted, to point apt at a mirror or a proxy.
ARG APT_CONFIG
RUN apt-get -qq update \
 && apt-get -qq install --yes --no-install-recommends python3-venv >/dev/null \
 && rm -rf /var/lib/apt/lists/*
ARG REQUIREMENTS="numpy torch"
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ${REQUIREMENTS}
ENV PATH=/opt/venv/bin:$PATH

COPY . /app/
USER 65532:65532
