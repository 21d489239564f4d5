# The shipped CUDA source, built by the host compiler against the stand-ins in include/.
pybind11_add_module(_emulator NO_EXTRAS ${PROJECT_SOURCE_DIR}/csrc/cuda/module.cpp ${BPNP_CUDA_SOURCES}
  fibers.cpp instructions.cpp)
target_include_directories(_emulator BEFORE PRIVATE include)
target_compile_definitions(_emulator PRIVATE BPNP_MODULE=_emulator BPNP_BUILT_FOR="the emulator" BPNP_UNROLL=)
# It runs where it is built.
target_compile_options(_emulator PRIVATE -march=native -fno-strict-aliasing -ffp-contract=off)
set_source_files_properties(${BPNP_CUDA_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
set_source_files_properties(${PROJECT_SOURCE_DIR}/csrc/cuda/module.cpp PROPERTIES COMPILE_OPTIONS "-O0;-fno-sanitize=all")
# The sanitizers cannot follow a change of stack. Every access that a kernel asks for is made in its own code.
set_source_files_properties(fibers.cpp instructions.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_compile_options(_emulator PRIVATE -fcf-protection=none)
endif()
