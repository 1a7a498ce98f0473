.PHONY: lint-shell lock-kits test-nano
.PHONY: trial-service trial-image trial-cortex trial-container trial-worker

TRIALS := .tools/trials
# The trial that upgrades from a released kit builds that kit from this commit.
RELEASED_COMMIT := a0403ef
# The aarch64 glibc of trial-cortex's root file system, with lib64/, sbin/ldconfig and
# usr/bin/getconf. conda-forge has no 2.27, so the default is its newest older version.
NANO_GLIBC ?= $(TRIALS)/glibc-2.17/aarch64-conda-linux-gnu/sysroot

lint: lint-shell

lint-shell:
	shellcheck --external-sources .ci/run .ci/setup/*.sh systemd/*.sh systemd/*/*.sh \
		systemd/kit/shiftwatch tests/support/*.sh

lock: lock-kits

lock-kits: $(UV)
	$(PYTHON) systemd/lock/update.py $(UV)

# test-jetson for the Nano, whose glibc is too old for a checkout's virtual environment.
KIT ?= /opt/shiftwatch/current
test-nano:
	$(KIT)/python.sh $$(echo $(KIT)/python/lib/python3.??/ensurepip/_bundled/pip-*.whl)/pip install \
		--quiet --upgrade --target .tools/pytest hypothesis pytest pytest-timeout
	$(KIT)/python.sh -c 'import runpy, sys; sys.path.append(".tools/pytest"); runpy.run_module("pytest", run_name="__main__")' \
		-s tests/export/test_engines_on_jetson.py

# The trials need root and the packages that docs/verified.md names.
IN_NETWORK_NAMESPACE := unshare --net sh -c 'ip link set lo up && exec "$$@"' sh

trial-service: $(DEV)/installed $(addprefix $(TRIALS)/,amd64.done kit-x86_64 kit-released)
	$(IN_NETWORK_NAMESPACE) $(DEV)/pytest -xvs tests/deployment/trial_service.py

trial-image: $(DEV)/installed $(addprefix $(TRIALS)/,arm64.done kit-nano arm64-kernel)
	tests/support/with_arm64.sh $(DEV)/pytest -xvs tests/deployment/trial_image.py

trial-cortex: $(DEV)/installed $(NANO_GLIBC) $(addprefix $(TRIALS)/,kit-nano arm64-userland)
	NANO_GLIBC=$(NANO_GLIBC) $(IN_NETWORK_NAMESPACE) tests/support/with_arm64.sh \
		$(DEV)/pytest -xvs tests/deployment/trial_cortex.py

trial-container: $(DEV)/installed $(TRIALS)/amd64.done $(TRIALS)/source
	$(DEV)/pytest -xvs tests/deployment/trial_container.py

trial-worker: $(DEV)/installed $(addprefix $(TRIALS)/python-,3.6 3.10 3.12)
	$(DEV)/pytest -xvs tests/deployment/trial_worker.py

# Each JetPack's Python and CUDA. No package has the headers of the Nano's CUDA 10.2.
JETPACK_PACKAGES_3.6 := cuda-version=12.1 gxx_impl_linux-64=7.5 libxcrypt
JETPACK_PACKAGES_3.10 := cuda-version=12.6
JETPACK_PACKAGES_3.12 := cuda-version=13.2
$(TRIALS)/python-%:
	micromamba create -y -q -p "$(CURDIR)/$@" -c conda-forge python=$* $(JETPACK_PACKAGES_$*) \
		cuda-cudart-dev_linux-64 cuda-driver-dev_linux-64 cuda-profiler-api

$(TRIALS)/glibc-2.17/aarch64-conda-linux-gnu/sysroot:
	micromamba create -y -q -p "$(CURDIR)/$(TRIALS)/glibc-2.17" -c conda-forge \
		sysroot_linux-aarch64=2.17

# Debian's arm64 packages, unpacked without running their scripts.
APT_ARM64 = -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
	-o Dir=$(CURDIR)/$(TRIALS)/amd64 -o Dir::State::status=/dev/null \
	-o Dir::State::lists=$(CURDIR)/$@.apt -o Dir::Cache=$(CURDIR)/$@.apt
ARM64_PACKAGES_userland := busybox-static libnss-mdns
# The cloud kernel has NVMe and ext4 built in, so it needs no initramfs.
ARM64_PACKAGES_kernel = $$(apt-cache $(APT_ARM64) depends linux-image-cloud-arm64 | sed -n 's/.*Depends: //p')
$(TRIALS)/arm64-%: | $(TRIALS)/amd64.done
	mkdir -p $@.apt/partial
	apt-get $(APT_ARM64) update
	cd $@.apt && apt-get $(APT_ARM64) download $(ARM64_PACKAGES_$*)
	for package in $@.apt/*.deb; do dpkg-deb --extract $$package $@; done
	rm -r $@.apt

$(TRIALS)/source: $(shell git rev-parse --git-path logs/HEAD 2>/dev/null)
	rm -rf $@ && mkdir -p $@
	git archive HEAD | tar -x -C $@

$(TRIALS)/kit-released:
	rm -rf $@.source && mkdir -p $@.source
	git archive $(RELEASED_COMMIT) | tar -x -C $@.source
	$@.source/systemd/make-kit.sh --target x86_64 $@
	rm -r $@.source

$(TRIALS)/kit-%: $(TRIALS)/source
	rm -rf $@
	$</systemd/make-kit.sh --target $* $@

$(TRIALS)/amd64.done:
	debootstrap --variant minbase --include systemd-sysv,dbus,sudo,ca-certificates \
		bookworm $(basename $@)
	touch $@

$(TRIALS)/arm64.done:
	tests/support/with_arm64.sh debootstrap --arch arm64 --variant minbase \
		--include systemd-sysv,openssh-server,libstdc++6 bookworm $(basename $@)
	touch $@
