.PHONY: emulator test-emulator

test: test-emulator

EMULATOR := $(abspath $(BUILD))/emulator

emulator: $(VENV)/installed
	$(CMAKE) -B $(EMULATOR) -DBPNP_EMULATOR=ON -DBPNP_SANITIZE=ON -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(EMULATOR)/modules
	cmake --build $(EMULATOR)

# The op suite on the shipped CUDA source, run on the processor under AddressSanitizer.
EMULATOR_TESTS ?= tests/ops tests/emulator
test-emulator: emulator
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 BPNP_TEST_MODULES=$(EMULATOR)/modules \
		$(BIN)/pytest --capture=sys -k emulator $(EMULATOR_TESTS)
