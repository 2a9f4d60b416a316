// The signatures of the operators behind all neurons; front.cpp has the public ones.
#include "ops/common/family.h"
#include "ops/neuron/dynamics.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "neuron");

  // Exported programs hold calls of this, so it only ever gains arguments with defaults.
  //   names    of the parameters in `tensors` and then of those in `numbers`, with spaces between
  //   events   nothing, or the three arrays of neuron::InputEvents
  //   weight   nothing; a dense matrix; or the three arrays of a CSR one, and maybe each entry's
  //   delay output   spikes, flags, counts or membranes; with the last, no neuron fires traced how
  //   many variables, from the first, are also wanted at every step
  // It gives the output, the state, and the traces. The state is the membranes, with a weight the
  // spikes of the last `delay` steps, and then the other variables that the neurons have.
  family.forward_only<Neurons>(
      "_neurons(Tensor x, Tensor[] state, str names, Tensor[] tensors, float[] numbers, str reset, "
      "str timing, bool inclusive, Tensor[] events, Tensor[] weight, int delay, str output, "
      "int traced) -> Tensor[]");

  // How many variables such neurons have.
  m.def("_neuron_variables(str names, str timing) -> int", &count_variables);

  // Raises unless all values suit the parameter of that name.
  m.def("_check_neuron_parameter(str caller, str name, Tensor values) -> ()", &check_parameter);

  // The rest serve convolutional networks, in eager mode only.

  // Neurons on [T, B, H, W, C], then a pool, then a sum with `residual`, as `dtype`; and the state.
  // `window` is nothing, or the sizes, strides and paddings. A `divisor` of 0 takes the maximum.
  family.forward_only<FireMaps>(
      "_fire_maps(Tensor x, Tensor[] state, str names, Tensor[] tensors, float[] numbers, str "
      "reset, "
      "str timing, bool inclusive, int[] window, int divisor, Tensor? residual, ScalarType dtype) "
      "-> Tensor[]");

  // The scale and the shift that do `scale * x + shift` and then a batch norm.
  family.forward_only<FoldedNorm>(
      "_folded_norm(Tensor mean, Tensor variance, Tensor? weight, Tensor? bias, float epsilon, "
      "Tensor? scale, Tensor? shift) -> Tensor[]");

  // For CUDA: float32 rows as float16 ones and their scales, with the accuracy of TF32.
  family.forward_only<HalvedRows>("_halved_rows(Tensor matrix) -> Tensor[]");

  // [B, M, N] as a new, contiguous [B, N, M] of a dtype.
  family.forward_only<Transposed>("_transposed(Tensor matrices, ScalarType dtype) -> Tensor");
}

}  // namespace spmm::ops
