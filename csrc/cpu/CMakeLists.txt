find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  link_libraries(OpenMP::OpenMP_CXX)
else()
  message(WARNING "No OpenMP: the CPU kernels will use one thread.")
endif()

pybind11_add_module(_cpu NO_EXTRAS module.cpp runtime.cpp)

# Link the sets from the oldest up. The linker keeps the first copy of an inline function that
# several of them emit, and that copy must run wherever any of its callers does.
function(add_instruction_set name)
  add_library(${name} STATIC kernels.cpp backproject.cpp fft.cpp conv_stack.cpp winograd.cpp nlm.cpp nlm_tile.cpp)
  target_compile_definitions(${name} PRIVATE BPNP_ISA=${name} BPNP_ISA_NAME="${name}")
  target_compile_options(${name} PRIVATE -ffp-contract=fast -fno-math-errno ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_compile_definitions(_cpu PRIVATE BPNP_X86)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
endif()
