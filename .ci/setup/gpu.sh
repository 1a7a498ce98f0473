# shellcheck shell=bash
# Installs the dependencies of the kernel and TensorRT server tests. x86-64 only; needs no GPU.
if [ ! -e .tools/gpu-tools-installed ]; then
    rm -rf .tools/python36 .tools/nvcc .tools/tensorrt-rtx
    micromamba create -y -q -p "$PWD/.tools/python36" -c conda-forge python=3.6 numpy=1.19 pip
    .tools/python36/bin/python -m pip install --quiet --no-deps onnxruntime==1.10.0
    # 12.0 is the oldest nvcc that conda-forge or PyPI packages. It supports GCC 12 at most.
    micromamba create -y -q -p "$PWD/.tools/nvcc" -c conda-forge \
        cuda-nvcc-impl=12.0 cuda-cudart-dev=12.0
    # The tests import these bindings, so they must match .python-version and not `python3`.
    python3 -m pip install --quiet --no-deps --target .tools/tensorrt-rtx \
        --python-version "$(cat .python-version)" --only-binary :all: \
        tensorrt-rtx-cu12-libs==1.7.1.116 tensorrt-rtx-cu12-bindings==1.7.1.116
    touch .tools/gpu-tools-installed
fi
