# Serves an ONNX export, without TensorFlow. From the top of the repository:
#   docker build -f docker/runtime.Dockerfile -t asrkit-runtime .
#   docker run --rm -p 127.0.0.1:8000:8000 -v "$PWD/model.onnx:/model.onnx:ro" asrkit-runtime
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS builder
RUN apt-get update -q \
    && apt-get install -q -y --no-install-recommends ca-certificates g++ python3-dev python3-venv
COPY . /source
RUN python3 /source/scripts/install_runtime.py /opt/asrkit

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
