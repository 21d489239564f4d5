// Small forward DFTs, in place and in natural order. T is a float on GPUs and a SIMD vector of
// independent transforms on CPUs. An inverse DFT is a forward one between two calls of swapped().
#pragma once

#include "common/portable.h"

namespace bpnp {

template <class T>
struct Complex {
  T re, im;
};

template <class T>
BPNP_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
BPNP_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T, class U>
BPNP_INLINE Complex<T> operator*(Complex<T> a, Complex<U> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T, class U>
BPNP_INLINE Complex<T> scaled(Complex<T> a, U factor) {
  return {a.re * factor, a.im * factor};
}

template <class T>
BPNP_INLINE Complex<T> conjugate(Complex<T> a) {
  return {a.re, -a.im};
}

template <class T>
BPNP_INLINE Complex<T> swapped(Complex<T> a) {
  return {a.im, a.re};
}

template <class T>
BPNP_INLINE T squared_norm(Complex<T> a) {
  return a.re * a.re + a.im * a.im;
}

// (minus, plus) = (a - ib, a + ib)
template <class T>
BPNP_INLINE void cross(Complex<T> a, Complex<T> b, Complex<T>& minus, Complex<T>& plus) {
  minus = {a.re + b.im, a.im - b.re};
  plus = {a.re - b.im, a.im + b.re};
}

template <class T>
BPNP_INLINE void dft(Complex<T> (&v)[2]) {
  const Complex<T> a = v[0], b = v[1];
  v[0] = a + b;
  v[1] = a - b;
}

template <class T>
BPNP_INLINE void dft(Complex<T> (&v)[3]) {
  constexpr float kSin = 0.866025403784438647f;
  const Complex<T> sum = v[1] + v[2];
  cross(v[0] - scaled(sum, 0.5f), scaled(v[1] - v[2], kSin), v[1], v[2]);
  v[0] = v[0] + sum;
}

template <class T>
BPNP_INLINE void dft(Complex<T> (&v)[4]) {
  const Complex<T> even = v[0] + v[2], odd = v[1] + v[3];
  cross(v[0] - v[2], v[1] - v[3], v[1], v[3]);
  v[0] = even + odd;
  v[2] = even - odd;
}

template <class T>
BPNP_INLINE void dft(Complex<T> (&v)[5]) {
  constexpr float kCos1 = 0.309016994374947424f, kCos2 = -0.809016994374947424f;
  constexpr float kSin1 = 0.951056516295153572f, kSin2 = 0.587785252292473129f;
  const Complex<T> s1 = v[1] + v[4], s2 = v[2] + v[3], d1 = v[1] - v[4], d2 = v[2] - v[3];
  cross(v[0] + scaled(s1, kCos1) + scaled(s2, kCos2), scaled(d1, kSin1) + scaled(d2, kSin2), v[1], v[4]);
  cross(v[0] + scaled(s1, kCos2) + scaled(s2, kCos1), scaled(d1, kSin2) - scaled(d2, kSin1), v[2], v[3]);
  v[0] = v[0] + s1 + s2;
}

template <class T>
BPNP_INLINE void dft(Complex<T> (&v)[8]) {
  constexpr float kHalfRoot = 0.707106781186547524f;
  Complex<T> even[4] = {v[0], v[2], v[4], v[6]}, odd[4] = {v[1], v[3], v[5], v[7]};
  dft(even);
  dft(odd);
  // The twiddles of odd[1] and odd[3] are (1 - i)/√2 and -i times that.
  const Complex<T> t1 = scaled(Complex<T>{odd[1].re + odd[1].im, odd[1].im - odd[1].re}, kHalfRoot);
  const Complex<T> t3 = scaled(Complex<T>{odd[3].re + odd[3].im, odd[3].im - odd[3].re}, kHalfRoot);
  v[0] = even[0] + odd[0];
  v[4] = even[0] - odd[0];
  v[1] = even[1] + t1;
  v[5] = even[1] - t1;
  cross(even[2], odd[2], v[2], v[6]);
  cross(even[3], t3, v[3], v[7]);
}

}  // namespace bpnp
