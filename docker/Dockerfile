# A checkout with everything to build, test and train. From the top of the repository:
#   docker build -f docker/Dockerfile -t asrkit .
#   docker build -f docker/Dockerfile -t asrkit --build-arg DEVICE=gpu .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

RUN apt-get update -q \
    && apt-get install -q -y --no-install-recommends \
        ca-certificates g++ git make python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /asrkit
# Some Kubernetes clusters mount the GPU's driver in that library folder.
ENV LANG=C.UTF-8 \
    PIP_NO_CACHE_DIR=1 \
    PATH=/asrkit/.venv/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    ASRKIT_PYTHON=/asrkit/.venv/bin/python
COPY . .

# CUDA comes as Python packages, so the GPU image needs only the host's driver.
ARG DEVICE=cpu
RUN case "$DEVICE" in \
        cpu) ;; \
        gpu) make .venv/.extra-gpu ;; \
        *) echo "DEVICE must be cpu or gpu" >&2; exit 1 ;; \
    esac \
    && make install .venv/.extra-test .venv/.extra-lint .venv-bazel/bazel \
    && ln -s /asrkit/.venv-bazel/bazel /usr/local/bin/bazel \
    && rm -rf /root/.cache

# Process 1 would ignore a SIGTERM that comes before training starts.
ENTRYPOINT ["tini", "--"]
CMD ["bash"]
