// Describes an operand to the copy engine of sm_90, on the host.
#include <array>

#include "kernels/common/launch.cuh"
#include "kernels/common/tensor_copy.cuh"

namespace spmm {
namespace {

CUtensorMapDataType data_type(const Lines& lines, const Box& box) {
  if (box.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return lines.element_bytes == 8   ? CU_TENSOR_MAP_DATA_TYPE_UINT64
         : lines.element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                    : CU_TENSOR_MAP_DATA_TYPE_UINT16;
}

}  // namespace

CUtensorMap make_tensor_map(const Lines& lines, const Box& box) {
  static auto* const encode =
      driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled", 12000);
  if (encode == nullptr) throw std::runtime_error("torch_spmm: the CUDA driver is too old");
  // The driver needs a current context, which a new thread lacks until the runtime sets it.
  check_cuda(cudaSetDevice(current_device()), "cudaSetDevice");

  const auto stride_bytes = [&](int64_t count, int64_t stride) -> cuuint64_t {
    return round_up((count == 1 ? lines.length : stride) * lines.element_bytes, kVectorBytes);
  };
  const std::array<cuuint64_t, 3> sizes{static_cast<cuuint64_t>(lines.length),
                                        static_cast<cuuint64_t>(lines.count),
                                        static_cast<cuuint64_t>(lines.batch)};
  const std::array<cuuint64_t, 2> strides{stride_bytes(lines.count, lines.stride),
                                          stride_bytes(lines.batch, lines.batch_stride)};
  const std::array<cuuint32_t, 3> box_sizes{static_cast<cuuint32_t>(box.length),
                                            static_cast<cuuint32_t>(box.count), 1};
  const std::array<cuuint32_t, 3> steps{1, 1, 1};
  const CUtensorMapSwizzle swizzle = !box.swizzled ? CU_TENSOR_MAP_SWIZZLE_NONE
                                     : box.length * lines.element_bytes == 64
                                         ? CU_TENSOR_MAP_SWIZZLE_64B
                                         : CU_TENSOR_MAP_SWIZZLE_128B;
  CUtensorMap map;
  const CUresult status =
      encode(&map, data_type(lines, box), 3, const_cast<void*>(lines.data), sizes.data(),
             strides.data(), box_sizes.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("torch_spmm: describing an operand for the copy engine failed with " +
                             std::to_string(status));
  }
  return map;
}

}  // namespace spmm
