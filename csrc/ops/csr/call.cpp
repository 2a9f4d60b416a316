#include "ops/csr/call.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/accumulate.h>

namespace spmm::ops {
namespace {

constexpr const char* kPointers = "a's row pointers";
constexpr std::array<std::string_view, 4> kReduceNames{"sum", "mean", "amax", "amin"};

// torch.sparse.mm also takes these three.
Reduce parse_reduce(const char* op, std::string_view name) {
  if (name == "add") return Reduce::kSum;
  if (name == "max") return Reduce::kMax;
  if (name == "min") return Reduce::kMin;
  return parse_name<Reduce>(op, "reduce", name, kReduceNames);
}

void check_operand(const CsrArguments& args, const char* name, const Tensor& tensor) {
  if (args.without_arrays) return check_alike(args.op, {name, tensor}, {"b", args.b});
  check_device(args.op, {name, tensor}, {kPointers, args.crow});
  TORCH_CHECK(tensor.scalar_type() == args.values.scalar_type(), args.op, ": expected ", name,
              " to have a's dtype, ", args.values.scalar_type(), ", but got ",
              tensor.scalar_type());
}

at::IntArrayRef leading_sizes(const Tensor& tensor, int64_t own_dims) {
  return tensor.sizes().slice(0, std::max<int64_t>(tensor.dim() - own_dims, 0));
}

at::DimVector broadcast_batch(const CsrArguments& args) {
  at::DimVector shape(leading_sizes(args.b, 2));
  if (args.without_arrays) return shape;
  for (const Tensor* array : {&args.crow, &args.col, &args.values}) {
    if (array->dim() == 1) continue;
    TORCH_CHECK(at::are_expandable(shape, leading_sizes(*array, 1)), args.op,
                ": expected the batch dimensions to broadcast, but got row pointers ",
                args.crow.sizes(), ", columns ", args.col.sizes(), ", values ", args.values.sizes(),
                " and b ", args.b.sizes());
    shape = at::infer_size_dimvector(shape, leading_sizes(*array, 1));
  }
  return shape;
}

}  // namespace

void check_index_arrays(const char* op, const Tensor& crow, const Tensor& col, const char* matrix) {
  for (const auto& [name, array] : {std::pair{"row pointers", &crow}, std::pair{"columns", &col}}) {
    TORCH_CHECK(array->scalar_type() == at::kInt || array->scalar_type() == at::kLong, op,
                ": expected ", matrix, "'s ", name, " to be int32 or int64, but got ",
                array->scalar_type());
    TORCH_CHECK(array->dim() > 0, op, ": expected ", matrix, "'s ", name,
                " to be an array, but got a scalar");
  }
  check_device(op, {"a's columns", col}, {kPointers, crow});
  TORCH_CHECK(crow.size(-1) > 0, op, ": expected at least one row pointer, but got none");
}

// Checks the arrays, and takes the sizes and the dtype from them.
void CsrCall::read_arrays(const CsrArguments& args) {
  const char* op = args.op;
  csr::Problem& p = problem_;
  check_index_arrays(op, args.crow, args.col);
  check_device(op, {"a's values", args.values}, {kPointers, args.crow});
  p.dtype = parse_dtype(op, "a's values", args.values);
  p.rows = args.crow.size(-1) - 1;
  p.nnz = args.col.size(-1);
  TORCH_CHECK(args.values.dim() > 0 && args.values.size(-1) == p.nnz, op,
              ": expected a to have a value for each of its ", p.nnz,
              " column indices, but got values of shape ", args.values.sizes());
}

CsrCall::CsrCall(const CsrArguments& args) {
  const char* op = args.op;
  csr::Problem& p = problem_;
  if (args.without_arrays) {
    p.dtype = parse_dtype(op, "b", args.b);
    p.rows = args.without_arrays->rows;
    p.nnz = args.without_arrays->nnz;
  } else {
    read_arrays(args);
  }
  p.reduce = parse_reduce(op, args.reduce);
  check_operand(args, "b", args.b);
  TORCH_CHECK(args.b.dim() > 0, op, ": expected b to be a vector or a matrix, but got a scalar");

  const bool is_vector = args.b.dim() == 1;
  p.inner = args.b.size(is_vector ? 0 : -2);
  p.width = is_vector ? 1 : args.b.size(-1);
  TORCH_CHECK(p.nnz == 0 || (p.rows > 0 && p.inner > 0), op, ": expected no entries in a ", p.rows,
              " x ", p.inner, " matrix, but got ", p.nnz);
  batch_shape_ = broadcast_batch(args);
  p.batch = c10::multiply_integers(batch_shape_);
  out_shape_ = batch_shape_;
  out_shape_.push_back(p.rows);
  if (!is_vector) out_shape_.push_back(p.width);
  p.out_row_stride = p.width;
  p.out_batch_stride = p.rows * p.width;

  if (!args.without_arrays) {
    p.crow = describe_indices(args.crow);
    p.col = describe_indices(args.col);
    p.values = describe_array(args.values);
  }
  p.b = describe(args.b, is_vector ? 1 : 2);
  if (args.input == nullptr) return;

  check_operand(args, "input", *args.input);
  TORCH_CHECK(at::is_expandable_to(args.input->sizes(), out_shape_), op,
              ": expected input to broadcast to the result's shape ", out_shape_, ", but got ",
              args.input->sizes());
  p.alpha = parse_real(op, "alpha", args.alpha);
  p.beta = parse_real(op, "beta", args.beta);
  if (args.extras.alpha.defined()) p.device_alpha = args.extras.alpha.const_data_ptr();
  if (args.extras.beta.defined()) p.device_beta = args.extras.beta.const_data_ptr();
  if (p.beta != 0) p.input = describe(args.input->expand(out_shape_), is_vector ? 1 : 2);
}

// The last `own_dims` dimensions are a matrix or a column; the others broadcast to the batch.
Dense CsrCall::describe(const Tensor& tensor, int64_t own_dims) {
  const bool shared = c10::multiply_integers(leading_sizes(tensor, own_dims)) == 1;
  if (shared) {
    copies_.push_back(tensor);
  } else {
    const at::IntArrayRef own = tensor.sizes().slice(tensor.dim() - own_dims);
    at::DimVector expanded(batch_shape_);
    expanded.append(own.begin(), own.end());
    at::DimVector flat{problem_.batch};
    flat.append(own.begin(), own.end());
    copies_.push_back(tensor.expand(expanded).reshape(flat));
  }
  const Tensor& flat = copies_.back();
  return {flat.const_data_ptr(), shared ? 0 : stride_of(flat, 0, 0), stride_of(flat, -own_dims, 0),
          own_dims == 2 ? stride_of(flat, -1, 1) : 1};
}

Dense CsrCall::describe_array(const Tensor& tensor) {
  const Dense array = describe(stride_of(tensor, -1, 1) == 1 ? tensor : tensor.contiguous(), 1);
  return {array.data, array.batch_stride};
}

Indices CsrCall::describe_indices(const Tensor& tensor) {
  const Dense array = describe_array(tensor);
  return {array.data, array.batch_stride, tensor.scalar_type() == at::kLong};
}

}  // namespace spmm::ops
