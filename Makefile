BUILD ?= build
JOBS ?= $(shell nproc)

.PHONY: all test
all:
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS) >/dev/null
	cmake --build $(BUILD) -j $(JOBS)

test: all
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
