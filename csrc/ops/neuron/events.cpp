#include "ops/neuron/events.h"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "kernels/common/slabs.h"

namespace spmm::ops {
namespace {

// The places of the flags that are set, in a contiguous tensor. Few are, so it looks at words
// first.
Tensor places_of(const Tensor& flags) {
  constexpr int64_t kWord = sizeof(int64_t);
  const Tensor all = flags.view(-1);
  const int64_t whole = all.numel() / kWord * kWord;
  const Tensor words = all.narrow(0, 0, whole).view(at::kLong);
  const Tensor live = words.nonzero().view(-1);
  const Tensor within = words.index_select(0, live).view(at::kBool).view({-1, kWord}).nonzero();
  Tensor places = live.index_select(0, within.select(1, 0)) * kWord + within.select(1, 1);
  if (whole == all.numel()) return places;
  return at::cat({places, all.slice(0, whole).nonzero().view(-1) + whole});
}

}  // namespace

NeuronInput::NeuronInput(const char* op, const Tensor& x) : dense(x) {
  if (x.layout() == at::kStrided) return;
  TORCH_CHECK(x.dim() > 0 && x.dense_dim() == 0, op,
              ": expected a sparse x to have no dense dimension, but got ", x.dense_dim(),
              " in shape ", x.sizes());
  const Tensor sorted = (x.is_sparse() ? x : x.to_sparse()).coalesce();
  const Tensor indices = sorted._indices();
  Tensor neurons = indices.new_zeros({indices.size(1)});
  for (int64_t dim = 1; dim < x.dim(); ++dim) neurons = indices[dim].add(neurons, x.size(dim));
  const Tensor steps = at::arange(x.size(0) + 1, indices.options());
  events = {at::searchsorted(indices[0].contiguous(), steps), neurons, sorted.values()};
  dense = at::zeros({}, events[2].options()).expand(x.sizes());
}

NeuronInput NeuronInput::steps(int64_t first, int64_t end) const {
  NeuronInput part = *this;
  part.dense = dense.slice(0, first, end);
  if (!events.empty()) part.events[0] = events[0].slice(0, first, end + 1);
  return part;
}

std::vector<Tensor> run_for_events(const NeuronInput& input, at::TensorList state,
                                   const RunSteps& run) {
  const Tensor& x = input.dense;
  if (x.dim() == 0) return run(input, state);  // which refuses it
  const int64_t neurons = c10::multiply_integers(x.sizes().slice(1));
  const int64_t length = std::max<int64_t>(even_slab(x.size(0), neurons, 1), 1);
  std::vector<Tensor> results{Tensor()}, found;
  results.insert(results.end(), state.begin(), state.end());
  for (int64_t first = 0; first == 0 || first < x.size(0); first += length) {
    results = run(input.steps(first, first + length), at::TensorList(results).slice(1));
    found.push_back(places_of(results[0]).add_(first * neurons));
    results[0] = Tensor();
  }
  Tensor places = at::cat(found);
  found.clear();
  const Tensor indices = places.new_empty({x.dim(), places.size(0)});
  for (int64_t dim = x.dim() - 1; dim >= 0; --dim) {
    indices[dim].copy_(places.remainder(x.size(dim)));
    places.floor_divide_(x.size(dim));
  }
  Tensor values = x.new_ones(places.sizes());
  // Flags have no link to autograd, and the state has the one that raises.
  if (results[1].requires_grad()) values = values + results[1].view(-1).slice(0, 0, 0).sum();
  results[0] = at::_sparse_coo_tensor_unsafe(indices, values, x.sizes(),
                                             values.options().layout(at::kSparse), true);
  return results;
}

}  // namespace spmm::ops
