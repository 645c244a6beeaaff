# A thin front for the CMake presets. `make run MODEL=owner/repo ARGS='--port 9000'` serves another model.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON := .venv/bin/python

.PHONY: build run test test-gpu test-emulated lint cuda-sm70 cuda-all clean configure build-tests test-tools
.NOTPARALLEL:

build: configure
	cmake --build --preset release --parallel $(JOBS) --target product

run: build
	build/quire serve $(MODEL) $(ARGS)

test: build-tests
	ctest --preset cpu
	$(PYTHON) -m pytest -m 'not gpu'

test-gpu: build-tests
	ctest --preset gpu
	$(PYTHON) -m pytest -m gpu

test-emulated: build-tests
	scripts/test-emulated.sh

lint: build-tests
	$(PYTHON) scripts/lint.py

cuda-sm70: configure
	scripts/compile-sm70.sh $(CMAKE_FLAGS)

cuda-all:
	$(MAKE) build CMAKE_FLAGS='$(CMAKE_FLAGS) -DQUIRE_CUDA_TARGETS=all'

clean:
	rm -rf build build-*

configure:
	scripts/install-packages.sh scripts/packages/build.txt
	cmake --preset release $(CMAKE_FLAGS)

build-tests: configure test-tools
	cmake --build --preset release --parallel $(JOBS)

test-tools: .venv/requirements.txt
	scripts/install-packages.sh scripts/packages/test.txt

.venv/requirements.txt: tests/requirements.txt
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --requirement $<
	cp $< $@
