.PHONY: emulator test-emulator test-emulator-faults test-machine-code gpu

test: test-emulator test-machine-code

EMULATOR := $(abspath $(BUILD))/emulator

emulator: $(VENV)/installed
	$(CMAKE) -B $(EMULATOR) -DBPNP_EMULATOR=ON -DBPNP_SANITIZE=ON -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(EMULATOR)/modules
	cmake --build $(EMULATOR)

# The op suite on the shipped CUDA source, run on the processor under the sanitizers.
test-emulator: emulator
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 BPNP_TEST_MODULES=$(EMULATOR)/modules \
		$(BIN)/pytest --capture=sys -k emulator tests/ops

# Run this after changing the emulator. It takes minutes.
test-emulator-faults: $(VENV)/installed
	$(BIN)/python tests/emulator/plant_faults.py

# Spills and the inner loop's instructions, for each architecture. With no nvcc there is nothing to look at.
test-machine-code: native
	if ls bpnp_cuda/_cuda*.so >/dev/null 2>&1; then \
		$(BIN)/pip install --quiet --upgrade --target $(BUILD)/tools nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm; \
	fi
	PATH="$(abspath $(BUILD))/tools/nvidia/cu13/bin:$$PATH" $(BIN)/pytest tests/cuda/test_machine_code.py

# For a machine with a GPU and no network: it uses $(PYTHON)'s packages and installs nothing.
gpu:
	$(PYTHON) -m benchmarks.gpu $(or $(OUT),$(BUILD)/gpu)
