# The runtime python-ml. PyTorch's Linux wheels bring their CUDA libraries, and the driver comes from the node.
# From the repository's root:
#   docker build -f deploy/images/runtime-gpu.Dockerfile -t mlproctor-runtime-gpu:local .
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE}
ARG PINS=sandbox/mlproctor_sandbox/runtimes/python-ml.txt
# Another release of PyTorch, such as torch==2.9.1, for nodes whose driver is too old for the pinned one.
ARG TORCH=
COPY ${PINS} /build/pins.txt
COPY deploy/images/install_tools.sh deploy/images/finish_runtime.py /build/
RUN sh /build/install_tools.sh g++ openssl \
    && if [ -z "$TORCH" ]; then set -- --no-deps; else \
        sed -i -E '/^(cuda-|nvidia-|setuptools=|torch=|triton=)/d; s/^torchvision=.*/torchvision/' /build/pins.txt; fi \
    && python3 -m pip install --no-cache-dir "$@" --requirement /build/pins.txt $TORCH \
    && python3 /build/finish_runtime.py \
    && rm -r /build
USER 10001:10001
