# `sam build` runs this. It needs uv, which finds a Python, and no Docker.
build-Function:
	uv run --no-project --python '>=3.11' python -I lastcall/packaging.py "$(ARTIFACTS_DIR)"
