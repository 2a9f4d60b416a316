// Calls torch.ops.spmm.csr_mm from C++, with no Python in the process.
#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <dlfcn.h>

#include <iostream>

int main(int count, char** arguments) {
  if (count != 2) {
    std::cerr << "usage: multiply \"$(torch-spmm info --library)\"\n";
    return 2;
  }
  // Loading the library registers its operators.
  if (dlopen(arguments[1], RTLD_NOW) == nullptr) {
    std::cerr << dlerror() << '\n';
    return 1;
  }
  const auto csr_mm =
      c10::Dispatcher::singleton()
          .findSchemaOrThrow("spmm::csr_mm", "")
          .typed<at::Tensor(const at::Tensor& a, const at::Tensor& b, std::string_view reduce,
                            std::optional<std::string_view> kernel)>();

  const at::Device device = at::hasCUDA() ? at::kCUDA : at::kCPU;
  const at::Tensor dense = at::randn({300, 200}, device).sub(1).relu();
  const at::Tensor b = at::randn({200, 16}, device);
  const at::Tensor y = csr_mm.call(dense.to_sparse_csr(), b, "sum", std::nullopt);

  const auto error = y.sub(dense.mm(b)).abs().max().item<float>();
  std::cout << "csr_mm on " << device << " gave " << y.sizes() << ", within " << error
            << " of the dense product\n";
  return error < 1e-4 ? 0 : 1;
}
