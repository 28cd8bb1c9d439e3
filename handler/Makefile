# `sam build` runs this. It needs python3.13 with pip, and no Docker.
PYTHON ?= python3.13
INSTALL = $(PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile --no-deps \
	--only-binary :all: --requirement requirements.txt

build-Function:
	$(INSTALL) --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --target "$(ARTIFACTS_DIR)"
	@# SAM does not tell a Makefile the architecture. Extension modules carry it in their file
	@# names, so the package holds both kinds and runs with either value of the parameter.
	$(INSTALL) --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --target "$(ARTIFACTS_DIR)/.x86_64"
	cd "$(ARTIFACTS_DIR)/.x86_64" && find . -name '*.so' -exec sh -c 'for so; do mv "$$so" "../$$so"; done' - {} +
	cp -R lastcall "$(ARTIFACTS_DIR)"
	cd "$(ARTIFACTS_DIR)" && rm -rf .x86_64 bin kubernetes/aio lastcall/cli
	@# Lambda cannot write bytecode, and a zip file loses the times that would validate it.
	@# The Kubernetes client's generated classes are large, and never imported.
	$(PYTHON) -m compileall -q -f -j0 --invalidation-mode unchecked-hash -s "$(ARTIFACTS_DIR)" \
		-x 'kubernetes/client/(api/[a-z]|models/v[12][a-z])' "$(ARTIFACTS_DIR)"
