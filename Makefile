# The commands of the project. Each installs the Debian packages that it lacks.

FUZZ_SECONDS ?= 30

.DEFAULT_GOAL := build
.PHONY: build demo test test-asan test-tsan lint format bench soak fuzz clean help
# Targets share build directories, and Ninja already uses every core.
.NOTPARALLEL:

# $(call compile,<preset>,<CMake target or output file>)
compile = cmake --preset $(1) --log-level=WARNING >/dev/null && cmake --build --preset $(1) --target $(2)
pytest = PACELINE_BIN="$(CURDIR)/build/bin/paceline" scripts/python -m pytest e2e

build: ## Build the optimized program, build/bin/paceline
	@scripts/install-packages build
	@$(call compile,release,bin/paceline)

demo: build ## Train Fashion-MNIST on local processes
	build/bin/paceline run -f examples/fashion-mnist.yaml

test: ## Run the unit and end-to-end tests
	@scripts/install-packages build test
	@$(call compile,release,all)
	ctest --preset release --parallel $$(nproc)
	$(pytest)
	@scripts/require-pytorch

test-asan: ## Test under the address and undefined-behaviour sanitizers
test-tsan: ## Test under the thread sanitizer
test-asan test-tsan: test-%:
	@scripts/install-packages build test
	@$(call compile,$*,all)
	scripts/sanitized ctest --preset $* --parallel $$(nproc)
	PACELINE_BIN="$(CURDIR)/build/$*/bin/paceline" \
	  scripts/sanitized --report-aborts scripts/python -m pytest e2e -m sanitize

lint: ## Check the format, lint and types of all code
	@scripts/lint

format: ## Format all C++ and Python
	@scripts/lint --format

bench: build ## Run the benchmarks beside their peers
	@scripts/install-packages test
	scripts/python -m bench

soak: ## Run the long simulations, the mutants and the long end-to-end tests
	@scripts/install-packages build test
	@$(call compile,release,all)
	build/bin/paceline-sim --seeds 100000
	scripts/mutants
	$(pytest) -m soak

fuzz: ## Fuzz each parser for FUZZ_SECONDS (30)
	@scripts/install-packages build fuzz
	@$(call compile,fuzz,fuzzers)
	@for fuzzer in build/fuzz/bin/fuzz_*; do \
	  corpus=build/fuzz/corpus/$${fuzzer##*/}; mkdir -p "$$corpus"; echo "== $$fuzzer"; \
	  "$$fuzzer" -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 \
	    -artifact_prefix="$$corpus-" "$$corpus" "fuzz/seeds/$${fuzzer##*_}" || exit; \
	done

clean: ## Remove everything that was built
	rm -rf build

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile
