// NlmJob's Python constructor, the same in every extension module.
#pragma once

#include "common/bindings.h"
#include "common/nlm.h"

namespace bpnp {

inline void bind_nlm_job(pybind11::module_& module) {
  namespace py = pybind11;
  using Array = std::tuple<uintptr_t, int, int64_t, std::array<int64_t, 4>>;  // address, type, channels, strides

  py::class_<NlmJob>(module, "NlmJob", py::module_local())
      .def(py::init([](int mode, int64_t images, int64_t height, int64_t width, Array x, Array guide, Array out,
                       uintptr_t h, uintptr_t sigma, uintptr_t shares, int patch, int distance, double gain) {
        const auto pixels = [](const Array& array) {
          const auto& [address, type, channels, strides] = array;
          return Pixels{floats(address), PixelType(type), channels, strides[0], strides[1], strides[2], strides[3]};
        };
        return NlmJob{NlmMode(mode), images,        height,         width, pixels(x), pixels(guide), pixels(out),
                      floats(h),     floats(sigma), floats(shares), patch, distance,  gain};
      }));
}

}  // namespace bpnp
