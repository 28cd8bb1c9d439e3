# SAM wants a target for each function, and runs this in handler/. The gate has the same package.
include Makefile

build-GateFunction: build-Function
