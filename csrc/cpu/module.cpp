// bpnp_cuda._cpu: the kernels of each instruction set that this processor has.
#include "common/bindings.h"
#include "common/nlm_bindings.h"
#include "cpu/kernels.h"

namespace bpnp {

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

// The fastest comes last.
static std::vector<Kernels> supported() {
  std::vector<Kernels> sets{baseline::kernels};
#ifdef BPNP_X86
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(avx2::kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw"))
    sets.push_back(avx512::kernels);
#endif
  return sets;
}

// Makes a method of one of the table's functions. It runs without the GIL.
template <class Result, class... Arguments>
static void bind(pybind11::class_<Kernels>& table, const char* name, Result (*Kernels::*function)(Arguments...)) {
  table.def(
      name, [function](const Kernels& kernels, Arguments... arguments) { return (kernels.*function)(arguments...); },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}

PYBIND11_MODULE(_cpu, module) {
  bind_jobs(module);
  bind_nlm_job(module);
  pybind11::class_<Kernels> table(module, "Kernels", pybind11::module_local());
  table.def_readonly("name", &Kernels::name);
  bind(table, "spectrum_shape", &Kernels::spectrum_shape);
  bind(table, "spectral", &Kernels::spectral);
  bind(table, "packed_size", &Kernels::packed_size);
  bind(table, "conv_stack", &Kernels::conv_stack);
  bind(table, "nlm", &Kernels::nlm);
  module.def("supported", &supported);
}

}  // namespace bpnp
