// What the back-projection kernels are given, and what they do to one frequency.
// bpnp_cuda/ops/backproject_twin.py is the specification. Each back end lays spectra out its own way.
#pragma once

#include "common/butterflies.h"

namespace bpnp {

enum class SpectralMode {
  kSpectrum,  // out = the spectrum of x
  kStep,      // out = x - η·Hᵀ(HHᵀ + εI)⁻¹(Hx - y), residual = ‖Hx - y‖
  kFilter,    // out = B(HHᵀ + εI)^power x, with B = H, I, Hᵀ for blur = 1, 0, -1
};

struct SpectralJob {
  SpectralMode mode;
  int64_t images, channels, height, width;
  const float* x;  // contiguous NCHW
  float* out;
  const float* transfer;                       // one spectrum for each of transfer_images × transfer_channels
  int64_t transfer_images, transfer_channels;  // each is 1 or the batch's
  const float* observed;                       // the spectra of y, one for each plane
  const float *epsilon, *eta;                  // one for each image
  float* residual;                             // one for each image
  int blur, power;

  // Which of the transfer functions applies to a plane of x.
  BPNP_INLINE int64_t transfer_of(int64_t plane) const {
    return plane / channels % transfer_images * transfer_channels + plane % transfer_channels;
  }
};

// An eigenvalue of HHᵀ + εI. Zero becomes one, which gives the pseudoinverse: there h is zero too.
template <class T>
BPNP_INLINE T gram(Complex<T> h, float epsilon) {
  const T value = squared_norm(h) + epsilon;
  return value > 0.0f ? value : T{} + 1.0f;
}

// Returns what the step adds to x, and adds |Hx - y|² to energy.
template <class T>
BPNP_INLINE Complex<T> step_correction(Complex<T> x, Complex<T> h, Complex<T> y, float epsilon, float eta, T& energy) {
  const Complex<T> misfit = y - h * x;
  energy += squared_norm(misfit);
  return misfit * scaled(conjugate(h), eta / gram(h, epsilon));
}

template <class T>
BPNP_INLINE Complex<T> filtered(Complex<T> x, Complex<T> h, float epsilon, int blur, int power) {
  if (blur != 0) x = x * (blur > 0 ? h : conjugate(h));
  if (power != 0) x = scaled(x, power > 0 ? squared_norm(h) + epsilon : 1.0f / gram(h, epsilon));
  return x;
}

// How often frequency k of a half spectrum stands in the whole one, for Parseval's sum.
BPNP_INLINE float multiplicity(int64_t k, int64_t length) { return k == 0 || 2 * k == length ? 1.0f : 2.0f; }

}  // namespace bpnp
