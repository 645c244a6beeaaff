# A thin front for the CMake presets. `make run MODEL=owner/repo ARGS='--port 9000'` serves another model.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON := .venv/bin/python

.PHONY: build run install package test test-long test-sanitized test-gpu test-gpu-sanitized test-emulated lint cuda-sm70 cuda-all clean configure build-tests test-tools
.NOTPARALLEL:

build: configure
	cmake --build --preset release --parallel $(JOBS) --target product

run: build
	build/quire serve $(MODEL) $(ARGS)

install: build
	cmake --install build --prefix '$(PREFIX)'

package: build
	scripts/package.sh

test: build-tests
	ctest --preset cpu
	$(PYTHON) -m pytest -m 'not gpu and not long' --every-route

test-long: build-tests
	$(PYTHON) -m pytest -m 'long and not gpu'
	scripts/test-sanitized.sh asan whole $(CMAKE_FLAGS)
	scripts/test-sanitized.sh tsan whole $(CMAKE_FLAGS)

test-sanitized: build-tests
	scripts/test-sanitized.sh asan narrow $(CMAKE_FLAGS)
	scripts/test-sanitized.sh tsan narrow $(CMAKE_FLAGS)

test-gpu: build-tests
	ctest --preset gpu
	$(PYTHON) -m pytest -m gpu

test-gpu-sanitized: build-tests
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_conformance_test --filter '*-*MatchesFp64*'
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_conformance_test --filter '*MatchesFp64*' --tools memcheck
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_gemm_test --filter 'Linear.*' --tools memcheck

test-emulated: build-tests
	scripts/test-emulated.sh

.PHONY: fuzz
FUZZ_SECONDS ?= 600
fuzz: build-tests
	scripts/install-packages.sh scripts/packages/fuzz.txt
	cmake --preset fuzz
	cmake --build build-fuzz --parallel $(JOBS) --target fuzzers
	scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZERS)

lint: build-tests
	$(PYTHON) scripts/lint.py

cuda-sm70: configure
	scripts/compile-sm70.sh $(CMAKE_FLAGS)

cuda-all:
	$(MAKE) build CMAKE_FLAGS='$(CMAKE_FLAGS) -DQUIRE_CUDA_TARGETS=all'

clean:
	rm -rf build build-* dist

configure:
	scripts/install-packages.sh scripts/packages/build.txt
	cmake --preset release $(CMAKE_FLAGS)

build-tests: configure test-tools
	cmake --build --preset release --parallel $(JOBS)

test-tools: .venv/requirements.txt .venv/lmcache/requirements.txt
	scripts/install-packages.sh scripts/packages/test.txt

.venv/lmcache/requirements.txt: tests/requirements-lmcache.txt | .venv/requirements.txt
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --target $(@D) --requirement $<
	cp $< $@

.venv/requirements.txt: tests/requirements.txt
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --requirement $<
	cp $< $@
