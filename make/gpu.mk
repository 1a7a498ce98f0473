.PHONY: kernel-speed test-nvidia test-jetson

# Needs a CUDA GPU and nvcc.
kernel-speed: $(DEV)/installed
	$(DEV)/python -m shiftwatch_export.kernel_speed

# Needs no GPU, but installs 4 GB. Set TENSORRT_8 and TENSORRT_10 as docs/verified.md says.
test-nvidia: $(DEV)/installed .tools/nvidia-installed
	$(DEV)/pytest tests/export/nvidia_checks.py tests/export/test_plugin.py

test-jetson: $(RUN)/installed
	$(UV) pip install --quiet --python $(RUN)/python hypothesis pytest pytest-timeout
	$(RUN)/pytest -s tests/export/test_engines_on_jetson.py

# CuPy's wheel is here for its copy of CUDA 10.2's cuda_fp16.h, which no package of NVIDIA's holds.
.tools/nvidia-installed:
	bash -e .ci/setup/gpu.sh
	.tools/python36/bin/python -m venv .tools/tensorrt-8
	.tools/tensorrt-8/bin/pip install --quiet pip==21.3.1
	.tools/tensorrt-8/bin/pip install --quiet --only-binary :all: \
		nvidia-tensorrt==8.4.1.5 "nvidia-cudnn-cu11<9" numpy
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target .tools/tensorrt-10 \
		--python-version "$$(cat .python-version)" --only-binary :all: \
		tensorrt-lean-cu12-libs==10.16.1.11 tensorrt-lean-cu12-bindings==10.16.1.11
	micromamba create -y -q -p "$(CURDIR)/.tools/cuda-10.2" -c conda-forge --no-deps cudatoolkit=10.2
	$(PYTHON) -m pip install --quiet --no-deps --upgrade --target .tools/cupy \
		--python-version 3.10 --only-binary :all: cupy-cuda102==12.3.0
	touch $@
