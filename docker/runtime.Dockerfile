# Serves an ONNX export, without TensorFlow. From the top of the repository:
#   docker build -f docker/runtime.Dockerfile -t asrkit-runtime .
#   docker run --rm -p 127.0.0.1:8000:8000 -v "$PWD/model.onnx:/model.onnx:ro" asrkit-runtime
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS builder
RUN apt-get update -q \
    && apt-get install -q -y --no-install-recommends ca-certificates g++ python3-dev python3-venv
COPY . /source
RUN python3 -m venv /opt/asrkit \
    && /opt/asrkit/bin/pip install --no-deps /source tokenizers \
    && /opt/asrkit/bin/pip install --requirement /source/docker/runtime.txt \
    && /opt/asrkit/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
RUN apt-get update -q \
    && apt-get install -q -y --no-install-recommends python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home asrkit
COPY --from=builder /opt/asrkit /opt/asrkit
USER asrkit
ENV LANG=C.UTF-8 PATH=/opt/asrkit/bin:$PATH
EXPOSE 8000
ENTRYPOINT ["tini", "--", "asrkit"]
CMD ["serve", "--model=/model.onnx", "--host=0.0.0.0"]
