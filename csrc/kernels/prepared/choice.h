// Which of a prepared matrix's layouts runs a product. Pure host code.
#pragma once

#include "kernels/csr/choice.h"
#include "kernels/tile/choice.h"

namespace spmm::prepared {

constexpr int kTileRows = 32;
constexpr int kTileColumns = 64;

// kSplit is the dense copy through our own float32 kernel, and kDense through PyTorch.
enum class Path : uint8_t { kCsr, kPanel, kTiles, kTwoOfFour, kBlocks, kSplit, kDense };

constexpr std::array<std::string_view, 7> kPathNames{"csr",    "panel", "tiles", "2:4",
                                                     "blocks", "split", "dense"};

// The layouts at hand, besides the CSR arrays.
struct Layouts {
  std::optional<csr::PanelShape> panel;
  bool tiles = false;
  bool two_of_four = false;
  int64_t blocks = 0;  // how many
  bool split = false;
  bool dense = false;
  bool tf32 = false;   // PyTorch lets the dense product use it
  int generation = 0;  // of the loaded code; see tile/choice.h
};

// The transposed product, in which b is the dense operand of the tile kernels; all but its `a`.
tile::Problem transposed(const csr::Problem& problem, const Layouts& layouts);

// Whether the path can run the problem at all.
bool can_run(Path path, const csr::Problem& problem, const Layouts& layouts);

// The expected time in microseconds, on `gpu` or else on the CPU.
double expected_time(Path path, const csr::Problem& problem, const Layouts& layouts,
                     const std::optional<Gpu>& gpu);

Path choose(const csr::Problem& problem, const Layouts& layouts, const std::optional<Gpu>& gpu);

}  // namespace spmm::prepared
