// The jobs' Python constructors, the same in every extension module. Pointers arrive as integers,
// from bpnp_cuda/ops, which has checked what they point to.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "common/backproject.h"
#include "common/conv_stack.h"

namespace bpnp {

inline float* floats(uintptr_t address) { return reinterpret_cast<float*>(address); }

inline void bind_jobs(pybind11::module_& module) {
  namespace py = pybind11;
  using Shape = std::array<int64_t, 4>;

  py::class_<SpectralJob>(module, "SpectralJob", py::module_local())
      .def(py::init([](int mode, Shape shape, uintptr_t x, uintptr_t out, uintptr_t transfer, int64_t transfer_images,
                       int64_t transfer_channels, uintptr_t observed, uintptr_t epsilon, uintptr_t eta,
                       uintptr_t residual, int blur, int power) {
        return SpectralJob{SpectralMode(mode),
                           shape[0],
                           shape[1],
                           shape[2],
                           shape[3],
                           floats(x),
                           floats(out),
                           floats(transfer),
                           transfer_images,
                           transfer_channels,
                           floats(observed),
                           floats(epsilon),
                           floats(eta),
                           floats(residual),
                           blur,
                           power};
      }));

  using Layer = std::tuple<int, int, uintptr_t, uintptr_t, uintptr_t, uintptr_t, float, int>;
  py::class_<ConvStackJob>(module, "ConvStackJob", py::module_local())
      .def(py::init([](Shape shape, uintptr_t x, Shape strides, uintptr_t out, uintptr_t level,
                       const std::vector<Layer>& layers, int skip, int shuffle, bool replicate, bool clamp, int turn,
                       int precision) {
        ConvStackJob job{shape[0], shape[2], shape[3], floats(x), strides, floats(out), floats(level),
                         {},       skip,     shuffle,  replicate, clamp,   turn,        Precision(precision)};
        for (const auto& [inputs, outputs, weight, packed, bias, scale, slope, shortcut] : layers)
          job.layers.push_back(
              {inputs, outputs, floats(weight), floats(packed), floats(bias), floats(scale), slope, shortcut});
        return job;
      }));
}

}  // namespace bpnp
