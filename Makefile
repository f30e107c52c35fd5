BUILD ?= build
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
export JOBS ?= $(shell nproc)
export KERF_DEV_CACHE ?= $(HOME)/.cache/kerf-dev

# So small a model rambles at the default temperature, and its files name no other.
RUN = $(BUILD)/kerf run $(MODEL) --temperature 0.2 $(ARGS)

SANITIZERS = address,undefined
FUZZ_SANITIZERS = $(SANITIZERS),float-cast-overflow
PYTHON_BIN = $(KERF_DEV_CACHE)/venv/bin
CCACHE = $(if $(shell command -v ccache),-DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER_LAUNCHER=ccache)

# $(call configure,FOLDER,FLAGS) and $(call compile,FOLDER,TARGETS)
configure = cmake -S . -B $(1) -G Ninja $(CCACHE) $(CMAKE_FLAGS) $(2) >/dev/null
compile = cmake --build $(1) -j $(JOBS) --target $(2)

.PHONY: all run install package wheel test-adoption test sanitize fuzz test-arm test-gpu lint conformance bench clean test-setup python-setup
.NOTPARALLEL:

all:
	@scripts/install-packages build library shaders
	@$(call configure,$(BUILD),$(if $(wildcard $(BUILD)/CMakeCache.txt),,-DKERF_TESTS=OFF))
	@$(call compile,$(BUILD),kerf_cli)

run: all
	@if [ -t 0 ]; then $(RUN); else $(RUN) -n 128 -p "Why is the sky blue?" </dev/null; fi

install: all
	@$(call compile,$(BUILD),all)
	cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

package:
	@scripts/install-packages build library shaders debian
	@$(call configure,$(BUILD)-deb,-DKERF_TESTS=OFF -DCMAKE_INSTALL_PREFIX=/usr)
	@$(call compile,$(BUILD)-deb,all)
	cpack --config $(BUILD)-deb/CPackConfig.cmake -B $(BUILD)-deb
	@mkdir -p dist && mv $(BUILD)-deb/*.deb dist

wheel:
	@scripts/install-packages build library shaders python
	$(or $(PYTHON),python3) -m venv $(BUILD)-wheel/venv
	$(BUILD)-wheel/venv/bin/pip wheel -q --no-deps -w dist --config-settings build-dir=$(BUILD)-wheel .

test: test-setup
	@$(call compile,$(BUILD),all)
	scripts/run-tests $(BUILD)

# ThreadSanitizer needs a fixed address space on kernels that randomize more bits than it expects.
sanitize:
	@scripts/install-packages build library shaders test vulkan mpi
	@$(call configure,$(BUILD)-asan,-DKERF_SANITIZE=$(SANITIZERS))
	@$(call compile,$(BUILD)-asan,all)
	scripts/run-tests $(BUILD)-asan
	@$(call configure,$(BUILD)-tsan,-DKERF_SANITIZE=thread)
	@$(call compile,$(BUILD)-tsan,threads_tests)
	setarch -R scripts/run-tests $(BUILD)-tsan -L threads

fuzz:
	@scripts/install-packages build library test fuzz
	@CC=clang-19 CXX=clang++-19 $(call configure,$(BUILD)-fuzz,-DKERF_FUZZ=ON -DKERF_SANITIZE=$(FUZZ_SANITIZERS))
	@$(call compile,$(BUILD)-fuzz,$(if $(ARGS),$(ARGS:%=fuzz_%),fuzzers))
	scripts/fuzz $(BUILD)-fuzz $(or $(SECONDS),0) $(ARGS)

test-arm: test-setup python-setup
	@scripts/install-packages arm
	@scripts/install-arm-root
	@$(call compile,$(BUILD),kerf_cli)
	@$(call configure,$(BUILD)-arm,--toolchain cmake/aarch64.cmake)
	@$(call compile,$(BUILD)-arm,kerf_cli arithmetic_tests)
	scripts/run-tests $(BUILD)-arm -L arithmetic
	KERF_BUILD=$(BUILD) $(PYTHON_BIN)/pytest -q tests/conformance/across_architectures.py

test-gpu: test-setup python-setup
	@$(call compile,$(BUILD),all)
	scripts/test-gpu $(BUILD) $(PYTHON_BIN)/python $(ARGS)

test-adoption:
	@scripts/install-packages root
	scripts/test-adoption $(ARGS)

lint: test-setup python-setup
	@scripts/install-packages lint
	@$(call compile,$(BUILD),kerf_revisions)
	scripts/lint $(BUILD) $(FILES)

# Ubuntu has no package of Chromium, and there the chat page's tests report a skip.
conformance: test-setup python-setup
	@scripts/install-packages shell
	-@scripts/install-packages browser
	@$(call compile,$(BUILD),all)
	KERF_BUILD=$(BUILD) $(PYTHON_BIN)/pytest -q $(ARGS)

# With no dependencies, OpenVINO lacks its package that sends telemetry.
bench: all python-setup
	@$(PYTHON_BIN)/pip install -q --no-deps -r bench/requirements.txt
	$(PYTHON_BIN)/python -m bench --kerf $(BUILD)/kerf --out $(BUILD)/bench $(ARGS)

clean:
	rm -rf $(BUILD) $(BUILD)-asan $(BUILD)-tsan $(BUILD)-fuzz $(BUILD)-arm $(BUILD)-deb $(BUILD)-wheel dist

test-setup:
	@scripts/install-packages build library shaders test vulkan mpi
	@$(call configure,$(BUILD),-DKERF_TESTS=ON)

python-setup:
	@scripts/install-packages build python
	@scripts/install-python
