# A thin front for the CMake presets. `make run MODEL=owner/repo ARGS='--port 9000'` serves another model.
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON := .venv/bin/python
PYTEST := $(PYTHON) -m pytest
IN_PARALLEL := --numprocesses $(JOBS) --dist loadfile

.PHONY: build run install package check test test-corpus test-long test-sanitized test-gpu test-gpu-sanitized
.PHONY: test-emulated fuzz lint cuda-sm70 cuda-all clean configure build-all build-tests test-tools
.NOTPARALLEL:

build: configure
	cmake --build --preset release --parallel $(JOBS) --target product

run: configure
	cmake --build --preset release --parallel $(JOBS) --target runnable
	build/quire serve $(MODEL) $(ARGS)

install: build
	cmake --install build --prefix '$(PREFIX)'

package: build
	scripts/package.sh

# The inner loop: the quick C++ tests, and the API's on a tiny model.
check: build-all .venv/requirements-check.txt
	ctest --preset quick --parallel $(JOBS)
	$(PYTEST) $(IN_PARALLEL) -p support.no_torch -m 'not (gpu or long or corpus or alone)' @tests/check.txt

test: build-tests
	ctest --preset cpu --parallel $(JOBS)
	$(PYTEST) $(IN_PARALLEL) -m 'not (gpu or long or corpus or alone)' --every-route
	$(PYTEST) -m 'alone and not (gpu or long or corpus)'

test-corpus: build-tests .venv/clients/requirements.txt
	@test -d '$(DATA)/configs' || { echo "DATA must name the folder of public test data; see CONTRIBUTING.md" >&2; exit 1; }
	QUIRE_DATA='$(abspath $(DATA))' $(PYTEST) $(IN_PARALLEL) -m 'corpus and not (gpu or alone)'
	QUIRE_DATA='$(abspath $(DATA))' $(PYTEST) -m 'corpus and alone and not gpu'

test-long: build-tests .venv/mlx/requirements.txt
	@test -f '$(LLAMA_CPP)/convert_hf_to_gguf.py' || { echo "LLAMA_CPP must name a checkout of llama.cpp" >&2; exit 1; }
	QUIRE_LLAMA_CPP='$(abspath $(LLAMA_CPP))' $(PYTEST) -m 'long and not (gpu or corpus)'
	scripts/test-sanitized.sh asan whole $(CMAKE_FLAGS)
	scripts/test-sanitized.sh tsan whole $(CMAKE_FLAGS)

test-sanitized: build-tests
	scripts/test-sanitized.sh asan narrow $(CMAKE_FLAGS)
	scripts/test-sanitized.sh tsan narrow $(CMAKE_FLAGS)

test-gpu: build-tests
	ctest --preset gpu
	$(PYTEST) -m gpu

test-gpu-sanitized: build-tests
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_conformance_test --filter '*-*MatchesFp64*'
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_conformance_test --filter '*MatchesFp64*' --tools memcheck
	$(PYTHON) scripts/sanitize_gpu.py build/cuda_gemm_test --filter 'Linear.*' --tools memcheck

test-emulated: build-tests
	scripts/test-emulated.sh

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

build-all: configure
	cmake --build --preset release --parallel $(JOBS)

build-tests: test-tools build-all

test-tools: .venv/requirements.txt .venv/lmcache/requirements.txt .venv/tokenizers/requirements.txt
	scripts/install-packages.sh scripts/packages/test.txt

.venv/lmcache/requirements.txt .venv/clients/requirements.txt .venv/tokenizers/requirements.txt \
.venv/mlx/requirements.txt: .venv/%/requirements.txt: tests/requirements-%.txt | .venv/requirements.txt
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-deps --no-compile --target $(@D) --requirement $<
	cp $< $@

.venv/requirements.txt: .venv/requirements-check.txt
.venv/requirements.txt .venv/requirements-check.txt: .venv/%: tests/%
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --requirement $<
	cp $< $@
