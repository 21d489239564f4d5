// bpnp_cuda._cuda. It imports with no driver: nothing here touches CUDA until a kernel runs.
#include <pybind11/functional.h>

#include "common/bindings.h"
#include "common/nlm_bindings.h"
#include "cuda/kernels.h"
#include "cuda/launch.cuh"

namespace bpnp::gpu {

PYBIND11_MODULE(BPNP_MODULE, module) {
  namespace py = pybind11;
  using namespace py::literals;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  bind_jobs(module);
  bind_nlm_job(module);
  py::class_<Context>(module, "Context", py::module_local())
      .def(py::init([](int device, uintptr_t stream, decltype(Context::allocate) allocate, int conv_warps,
                       int conv_stages, int fft_lanes, int64_t buffer_bytes) {
             return Context{device, stream, allocate, {conv_warps, conv_stages, fft_lanes, buffer_bytes}};
           }),
           "device"_a, "stream"_a, "allocate"_a, "conv_warps"_a = 0, "conv_stages"_a = 0, "fft_lanes"_a = 0,
           "buffer_bytes"_a = 0);
  module.attr("built_for") = BPNP_BUILT_FOR;
  module.def("new_stream", [](int device) { return Launcher({device, 0, nullptr, {}}).new_stream(); });
  module.def("has_fft", &has_fft);
  module.def("spectrum_shape", &spectrum_shape);
  module.def("spectral", &spectral, WithoutGil());
  module.def("spectral_pointwise", &spectral_pointwise, WithoutGil());
  module.def("conv_stack", &conv_stack, WithoutGil());
  module.def("nlm", &nlm, WithoutGil());
}

}  // namespace bpnp::gpu
