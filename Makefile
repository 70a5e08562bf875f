# The commands of the project. Each installs the Debian packages that it lacks.

FUZZ_SECONDS ?= 30
GPU_KIT ?= build/gpu-kit

.DEFAULT_GOAL := build
.PHONY: build demo wheel image generate check test test-sanitized test-examples test-integrations test-wheel \
  build-sanitized test-asan test-tsan lint format bench soak fuzz gpu-kit test-gpu bench-gpu clean help
# Targets share build directories, and Ninja already uses every core.
.NOTPARALLEL:

# $(call compile,<preset>,<CMake target or output file>)
compile = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build --preset $(1) --target $(2)
with_program = PACELINE_BIN="$(CURDIR)/build/bin/paceline"
sanitized_jobs = PACELINE_BIN="$(CURDIR)/build/$(1)/bin/paceline" \
  scripts/sanitized --report-aborts scripts/python -m pytest e2e --ignore e2e/cluster -m sanitize -n auto

# Only a program built on the image's own system can go into it. Elsewhere the image compiles one.
on_debian_12 := $(shell grep -sx VERSION_CODENAME=bookworm /etc/os-release)
can_make_wheel := $(and $(on_debian_12),$(shell command -v micromamba))
# Tests and benchmarks make do with the program in build/, which saves building the portable one.
image_if_possible = scripts/image $(if $(on_debian_12),,--from-source) || { \
  echo "******** NO IMAGE: whatever runs in a container will be SKIPPED ********" >&2; \
  [ "$$CI" != true ]; }

build: ## Build the optimized program, build/bin/paceline
	@scripts/install-packages build
	@$(call compile,release,bin/paceline)

demo: build ## Train Fashion-MNIST on local processes
	build/bin/paceline run -f examples/fashion-mnist.yaml

wheel: ## Build the wheel for any Linux with glibc 2.28, in dist/. Needs micromamba
	@scripts/wheel

image: ## Build the image paceline:dev, as build/paceline-image.tar
	@scripts/image $(if $(can_make_wheel),--portable,--from-source)

generate: ## Write the generated files again from their sources
	scripts/python -m scripts.generate

check: ## The quick loop: build what has changed, and run unit tests, seeds and a job of each kind
	@scripts/install-packages build test
	@$(call compile,check,all)
	ctest --preset check --parallel $$(nproc)
	PACELINE_BIN="$(CURDIR)/build/check/bin/paceline" scripts/python -m pytest e2e/test_kinds.py -n auto

test: ## Run the unit, end-to-end and cluster tests
	@scripts/install-packages build test
	@$(call compile,release,all)
	ctest --preset release --parallel $$(nproc)
	@$(image_if_possible)
	$(with_program) scripts/e2e
	@scripts/require-pytorch

test-examples: ## Test the examples that need Hugging Face's models or TensorFlow
	@scripts/install-packages build test
	@$(call compile,release,all)
	$(with_program) scripts/python --frameworks -m pytest e2e/python/test_examples.py -m slow

test-integrations: ## Test with the newest and oldest supported Transformers, Lightning and datasets
	@scripts/install-packages build test
	@$(call compile,release,all)
	$(with_program) scripts/python --integrations -m pytest e2e/python -m integration
	$(with_program) scripts/python --integrations -m pytest e2e/gpu/test_trainers.py -k stand-in
	$(with_program) scripts/python --oldest-integrations -m pytest e2e/python -m integration

test-wheel: build wheel ## Test the wheel and the image's tree in a root that has only glibc 2.28
	@scripts/install-packages test kit
	$(with_program) scripts/python -m pytest e2e/wheel -m wheel

build-sanitized:
	@scripts/install-packages build test
	@$(call compile,asan,bin/paceline paceline-sim)
	@$(call compile,tsan,bin/paceline)

test-sanitized: build-sanitized ## A short set under both sanitizers: seeds, and real jobs with faults
	scripts/sanitized build/asan/bin/paceline-sim --seeds 20
	$(call sanitized_jobs,asan)
	$(call sanitized_jobs,tsan)

test-asan: ## Test under the address and undefined-behaviour sanitizers
test-tsan: ## Test under the thread sanitizer
test-asan test-tsan: test-%:
	@scripts/install-packages build test
	@$(call compile,$*,all)
	scripts/sanitized ctest --preset $* --parallel $$(nproc)
	$(call sanitized_jobs,$*)

lint: ## Check the format, lint and types of all code
	@scripts/lint

format: ## Format all C++ and Python
	@scripts/lint --format

bench: build ## Run the benchmarks beside their peers, with the arguments in BENCH
	@scripts/install-packages test
	@$(call compile,release,paceline-floor)
	@$(image_if_possible)
	scripts/python -m bench $(BENCH)

soak: ## Run the long simulations, the mutants and the long end-to-end tests
	@scripts/install-packages build test
	@$(call compile,release,all)
	build/bin/paceline-sim --seeds 100000
	scripts/mutants
	$(with_program) scripts/python -m pytest e2e -m soak

fuzz: ## Fuzz each parser for FUZZ_SECONDS (30)
	@scripts/install-packages build fuzz
	@$(call compile,fuzz,fuzzers)
	@for fuzzer in build/fuzz/bin/fuzz_*; do \
	  corpus=build/fuzz/corpus/$${fuzzer##*/}; mkdir -p "$$corpus"; echo "== $$fuzzer"; \
	  "$$fuzzer" -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 \
	    -artifact_prefix="$$corpus-" "$$corpus" "fuzz/seeds/$${fuzzer##*_}" || exit; \
	done

gpu-kit: ## Gather in GPU_KIT what test-gpu and bench-gpu need on a machine that cannot build
	@scripts/install-packages build kit
	@export PACELINE_CUDA=ON && CUDAToolkit_ROOT=$$(scripts/cuda-toolkit) && \
	  export CUDAToolkit_ROOT && $(call compile,release,all)
	@scripts/gpu-kit "$(GPU_KIT)"

test-gpu: ## Run the tests that need a GPU, from the kit if there is one. Installs nothing
bench-gpu: ## Run the benchmarks that need a GPU, likewise
test-gpu bench-gpu: %-gpu:
	@scripts/gpu check
	@if [ -d "$(GPU_KIT)" ]; then scripts/gpu $* "$(GPU_KIT)"; else \
	  export PACELINE_CUDA=ON && $(call compile,release,all) && scripts/gpu $* build; fi

clean: ## Remove everything that was built
	rm -rf build build-portable build-wheel dist

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile
