# Toolkits are often installed without being put on the path.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(BPNP_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
  if(BPNP_NVCC)
    set(ENV{CUDACXX} ${BPNP_NVCC})
  endif()
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(choose_architectures ON)
endif()

check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  message(STATUS "No working nvcc of version 12 or later: building for CPUs only.")
  unset(CMAKE_CUDA_COMPILER CACHE)
  return()
endif()

# Cards that are not named here get sm_90's PTX, which their driver compiles.
if(choose_architectures OR BPNP_ARCHITECTURES_CHOSEN)
  set(BPNP_ARCHITECTURES_CHOSEN ON CACHE INTERNAL "")
  set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 120-real)
  endif()
endif()

pybind11_add_module(_cuda NO_EXTRAS module.cpp ${BPNP_CUDA_SOURCES})
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
target_compile_definitions(_cuda PRIVATE BPNP_MODULE=_cuda
  "$<$<COMPILE_LANGUAGE:CXX>:BPNP_BUILT_FOR=\"CUDA ${CMAKE_CUDA_COMPILER_VERSION}, architectures ${architectures}\">")
set(jobs "$ENV{CMAKE_BUILD_PARALLEL_LEVEL}")
if(NOT jobs)
  set(jobs 0)  # every core
endif()
# The second option lets the functions in common/ call a kernel's lambdas.
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=${jobs};--expt-relaxed-constexpr>")
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# Torch has its own copy of the runtime. Neither must call into the other's.
target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
