#include "cpu/kernels.h"

namespace bpnp::BPNP_ISA {

extern const Kernels kernels{BPNP_ISA_NAME, spectrum_shape, spectral, packed_size, conv_stack, nlm};

}  // namespace bpnp::BPNP_ISA
