# `sam build` runs this. It needs uv, which finds a Python, and no Docker.
build-Function build-GateFunction:
	uv run --no-project --python '>=3.11' python -I lastcall/packaging.py "$(ARTIFACTS_DIR)"
