// The switch behind torch_spmm.enable, and the kernels that it puts over PyTorch's. Each tries our
// product, and otherwise calls the kernel that it covers.
#include <memory>
#include <mutex>

#include "ops/routing/product.h"

namespace spmm::ops::routing {
namespace {

using at::Scalar;
using c10::DispatchKey;

// These have the arguments of PyTorch's operators, and give an undefined tensor to decline.

Tensor mm(const Tensor& a, const Tensor& b) { return try_multiply({a, b}); }

Tensor mm_out(const Tensor& a, const Tensor& b, Tensor& out) {
  return try_multiply({.a = a, .b = b, .out = &out});
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  return try_multiply({a, b, 2, &input, beta, alpha});
}

Tensor addmm_out(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
                 const Scalar& alpha, Tensor& out) {
  return try_multiply({a, b, 2, &input, beta, alpha, &out});
}

Tensor addmm_in_place(Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
                      const Scalar& alpha) {
  return addmm_out(input, a, b, beta, alpha, input);
}

Tensor addmv_out(const Tensor& input, const Tensor& a, const Tensor& b, const Scalar& beta,
                 const Scalar& alpha, Tensor& out) {
  return try_multiply({a, b, 1, &input, beta, alpha, &out});
}

// Autocast may cast the operands of what PyTorch's mv and _sparse_mm call in turn, so under it they
// are left to make those calls.
bool autocasts(const Tensor& a) {
  return at::autocast::is_autocast_enabled(a.is_cuda() ? at::kCUDA : at::kCPU);
}

Tensor mv(const Tensor& a, const Tensor& b) {
  return autocasts(a) ? Tensor() : try_multiply({a, b, 1});
}

// _sparse_mm lies above autograd, so a product that needs a gradient is left to PyTorch, whose call
// of addmm comes back here. Taking the others at once saves a result's worth of zeros.
bool needs_gradient(const Tensor& a, const Tensor& b) {
  return at::GradMode::is_enabled() && (a.requires_grad() || b.requires_grad());
}

Tensor sparse_mm(const Tensor& a, const Tensor& b) {
  const bool takes = a.layout() != at::kStrided && !needs_gradient(a, b) && !autocasts(a);
  return takes ? try_multiply({a, b}) : Tensor();
}

// PyTorch reduces CSR tensors only, and its backward needs the places that its own kernel records.
Tensor sparse_mm_reduce(const Tensor& a, const Tensor& b, std::string_view reduce) {
  constexpr std::array<std::string_view, 6> kNames{"sum", "mean", "amax", "amin", "max", "min"};
  const bool takes = a.layout() == at::kSparseCsr && !needs_gradient(a, b) &&
                     std::find(kNames.begin(), kNames.end(), reduce) != kNames.end();
  return takes ? try_multiply({.a = a, .b = b, .reduce = reduce}) : Tensor();
}

// `name` is one of aten's, such as "mm" or "mm.out".
c10::OperatorHandle find_operator(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name.substr(0, dot)).c_str(),
                                                        overload.c_str());
}

// A kernel that ours covers. Other threads may be running it while the switch replaces it.
class Original {
 public:
  void remember(const c10::OperatorHandle& op, DispatchKey key) {
    auto kernel =
        std::make_shared<c10::SafeKernelFunction>(op.getComputedKernelForDispatchKey(key));
    const std::lock_guard lock(mutex_);
    kernel_.swap(kernel);
  }

  Tensor call(c10::DispatchKeySet keys, c10::Stack stack) {
    std::unique_lock lock(mutex_);
    const auto kernel = kernel_;
    lock.unlock();
    kernel->callBoxed(kernel->opHandle(), keys, &stack);
    return std::move(stack.back()).toTensor();
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<c10::SafeKernelFunction> kernel_;
};

// The kernel for one operator and key. It is a plain function, as the dispatcher would destroy a
// functor under the threads that are still in it.
template <auto kTry, DispatchKey kKey>
struct Route;

template <typename... Arguments, Tensor (*kTry)(Arguments...), DispatchKey kKey>
struct Route<kTry, kKey> {
  static constexpr bool kWrites = (std::is_same_v<Arguments, Tensor&> || ...);

  // It is never destroyed, as a kernel from Python must not be released after the interpreter.
  static inline Original& original = *new Original;

  static std::conditional_t<kWrites, Tensor&, Tensor> kernel(c10::DispatchKeySet keys,
                                                             Arguments... arguments) {
    Tensor result = kTry(arguments...);
    if (!result.defined()) result = original.call(keys, {c10::IValue(arguments)...});
    if constexpr (kWrites) {
      return std::get<Tensor&>(std::tuple<Arguments...>(arguments...));
    } else {
      return result;
    }
  }

  static void add(torch::Library& library, const char* name) {
    const c10::OperatorHandle op = find_operator(name);
    // An alias key has no entry of its own, but its kernel is the one that the CPU's entry holds.
    const DispatchKey entry = c10::isAliasDispatchKey(kKey) ? DispatchKey::CPU : kKey;
    if (!op.hasComputedKernelForDispatchKey(entry)) return;
    original.remember(op, entry);
    library.impl(name, torch::dispatch(kKey, TORCH_FN(kernel)));
  }
};

template <auto kTry>
void route_coo(torch::Library& library, const char* name) {
  Route<kTry, DispatchKey::SparseCPU>::add(library, name);
  Route<kTry, DispatchKey::SparseCUDA>::add(library, name);
}

template <auto kTry>
void route_compressed(torch::Library& library, const char* name) {
  Route<kTry, DispatchKey::SparseCsrCPU>::add(library, name);
  Route<kTry, DispatchKey::SparseCsrCUDA>::add(library, name);
}

template <auto kTry>
void route_sparse(torch::Library& library, const char* name) {
  route_coo<kTry>(library, name);
  route_compressed<kTry>(library, name);
}

// PyTorch makes matmul, linear, sparse.addmm and the other forms of these from the ones listed.
std::unique_ptr<torch::Library> add_routes() {
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;  // for the warning that a kernel is being overridden
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);

  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", std::nullopt,
                                                  __FILE__, __LINE__);
  route_sparse<mm>(*library, "mm");
  route_sparse<mm_out>(*library, "mm.out");
  route_sparse<addmm>(*library, "addmm");
  route_sparse<addmm_out>(*library, "addmm.out");
  route_coo<addmm_in_place>(*library, "addmm_");
  route_sparse<mv>(*library, "mv");
  route_compressed<addmv_out>(*library, "addmv.out");
  Route<sparse_mm, DispatchKey::CompositeImplicitAutograd>::add(*library, "_sparse_mm");
  Route<sparse_mm_reduce, DispatchKey::CompositeImplicitAutograd>::add(*library,
                                                                       "_sparse_mm.reduce");
  return library;
}

bool set_routing(bool on) {
  static std::mutex mutex;
  static std::unique_ptr<torch::Library> routes;
  const std::lock_guard lock(mutex);
  const bool was_on = routes != nullptr;
  if (on != was_on) routes = on ? add_routes() : nullptr;
  return was_on;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  // Switches for the whole process, and says whether routing was on before.
  m.def("_set_routing(bool on) -> bool", set_routing);
}

}  // namespace spmm::ops::routing
