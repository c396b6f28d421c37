/* Defines the activations of a float type T, given its exp and erf. This header is also valid OpenCL C. */
#ifndef INTARSIA_ACTIVATIONS_H
#define INTARSIA_ACTIVATIONS_H

/* SUFFIX makes a literal a T. The sigmoid's exponent is negative, so that it cannot overflow. */
#define INTA_ACTIVATIONS(N, T, SUFFIX)                                                                      \
  static inline T inta_sigmoid_##N(T x) {                                                                   \
    const T power = inta_exp_##N(-inta_abs_##N(x));                                                         \
    return (x < 0 ? power : 1) / (1 + power);                                                               \
  }                                                                                                         \
  static inline T inta_gelu_erf_##N(T x) { return x / 2 * (1 + inta_erf_##N(x * 0.70710678118654752##SUFFIX)); } \
  static inline T inta_gelu_tanh_##N(T x) {                                                                 \
    return x * inta_sigmoid_##N(1.5957691216057307##SUFFIX * (x + 0.044715##SUFFIX * x * x * x));           \
  }

#endif
