// What a layout of a prepared matrix says of itself. Pure host code.
//
// Each layout has a folder here, with its description and cost in layout.cpp and its launch in a
// CUDA file, and a module in torch_spmm/_prepared/layouts that packs it. One layout stores a
// matrix's values. A layout without values is a plan beside the CSR arrays.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/common/gpu.h"
#include "kernels/csr/problem.h"

// A function that only a build with CUDA has.
#ifdef SPMM_WITH_CUDA
#define SPMM_IF_CUDA(function) function
#else
#define SPMM_IF_CUDA(function) nullptr
#endif

namespace spmm::prepared {

// Where a product runs.
struct Device {
  std::optional<Gpu> gpu;  // none for the CPU
  int generation = 0;      // of the loaded code; see tile/choice.h
  bool tf32 = false;       // PyTorch lets float32 products use it
  // On the CPU, asks for the wall time of a layer's whole call on so many threads. Without it, a
  // time is the kernels' on one core, so that no choice of a layout or path depends on the threads.
  std::optional<int64_t> threads = std::nullopt;
};

constexpr size_t kMostParts = 4;
constexpr size_t kMostNumbers = 6;

using Numbers = std::array<int64_t, kMostNumbers>;
using Sizes = std::array<int64_t, kMostParts>;

// One matrix in one layout, in the order of the layout's `parts` and `numbers`. Each part is
// contiguous, 16-byte aligned and of its stated size, but its contents are not trusted.
struct Packed {
  std::array<const void*, kMostParts> parts{};
  Numbers numbers{};
};

struct Product {
  const csr::Problem& problem;  // it has the CSR arrays only if the matrix holds that layout
  const Packed& packed;
  const Device& device;
};

struct Launch;  // see launch.h

// One way to multiply from a layout.
struct Path {
  std::string_view name;
  bool (*can_run)(const Product&);
  double (*expected_time)(const Product&);  // in microseconds
  // Enqueues it on a GPU; null where PyTorch multiplies. May throw std::invalid_argument.
  void (*run)(const Product&, const Launch&);
  double weight = 1;  // on its time in a comparison: below 1, it wins close calls
};

// Contiguous rows of the matrix, with their zeros. The first is a multiple of 32.
struct Slab {
  void* data;
  int64_t first_row;
  int64_t rows;
};

enum class Element : uint8_t { kValue, kInt32, kIndex };  // kIndex is int32 or int64

// One of a layout's tensors.
struct Part {
  std::string_view name;
  Element element;
};

struct Layout {
  std::string_view name;
  // Exported programs hold these two. An id is never reused, and the version goes up with any
  // change to the parts, the numbers or their meaning.
  int id;
  int version;
  std::span<const Part> parts;
  std::span<const std::string_view> numbers{};
  // The elements of each part; or nothing if the numbers are invalid.
  std::optional<Sizes> (*sizes)(const csr::Problem&, const Numbers&);
  std::span<const Path> paths{};
  // Tells the CSR kernels what the layout knows of the matrix.
  void (*inform)(csr::Problem&, const Packed&) = nullptr;
  // These write a slab, in any dtype and on any card. Null where PyTorch does it.
  void (*expand)(const Product&, const Slab&, const Launch&) = nullptr;
  void (*expand_on_cpu)(const Product&, const Slab&) = nullptr;

  // Of its tensors, with int32 indices; or 0 if the numbers are invalid.
  int64_t bytes(const csr::Problem& problem, const Numbers& own) const;
  int64_t bytes(const Product& product) const {
    return bytes(product.problem, product.packed.numbers);
  }
};

// PyTorch's own forms, which the operators also run by other means than `Path::run`.
extern const Layout kCsr;
extern const Layout kDense;

// Every layout. Of two that are equally fast, the earlier runs.
std::span<const Layout* const> layouts();

}  // namespace spmm::prepared
