# `sam build` runs this. It needs uv or any Python from 3.11 on, and no Docker.
# Each name is tried, as one on the PATH may be only a pyenv shim.
WORKS = -c 'import sys; sys.exit(sys.version_info < (3, 11))'

build-Function:
	@for python in "$(PYTHON)" python3 python3.14 python3.13 python3.12 python3.11 python; do \
		if "$$python" $(WORKS) 2>/dev/null; then \
			exec "$$python" -I lastcall/packaging.py "$(ARTIFACTS_DIR)"; \
		fi; \
	done; \
	if uv --version >/dev/null 2>&1; then \
		exec uv run --no-project --python '>=3.11' python -I lastcall/packaging.py "$(ARTIFACTS_DIR)"; \
	fi; \
	echo "The build needs uv, or Python 3.11 or later." >&2; exit 1
