// What the rules know of a card. Pure host code.
//
// Their cost models were fitted on an H100. Another card's rates are an H100's measured ones, times
// the ratio of the two cards' published peaks.
#pragma once

#include "kernels/common/types.h"

namespace spmm {

// Of one card, as NVIDIA publishes them.
struct Peaks {
  int capability;  // 90 for 9.0
  int multiprocessors;
  double megahertz;
  double gigabytes;  // a second
  // TFLOP/s of a dense product, on the tensor cores where they take the type; sums of halves are in
  // float32. Zero if the card has no such arithmetic.
  double float64;
  double float32;
  double tf32;
  double float16;
  double bfloat16;
};

constexpr Peaks kH100{90, 132, 1980, 3350, 67, 67, 495, 989, 989};

// A card is taken to be, multiprocessor for multiprocessor, like the last of these that is not
// newer. Some server cards have twice the tensor rates of their GeForce twin.
constexpr Peaks kKnownCards[] = {{75, 40, 1590, 320, 0.25, 8.1, 0, 65, 0},               // T4
                                 {80, 108, 1410, 1555, 19.5, 19.5, 156, 312, 312},       // A100
                                 {86, 82, 1695, 936, 0.56, 35.6, 35.6, 71, 71},          // RTX 3090
                                 {89, 128, 2520, 1008, 1.29, 82.6, 82.6, 165, 165},      // RTX 4090
                                 kH100,                                                  //
                                 {100, 148, 1965, 7700, 37, 75, 1100, 2250, 2250},       // B200
                                 {103, 148, 1965, 7700, 1.25, 75, 1100, 2250, 2250},     // B300
                                 {120, 170, 2407, 1792, 1.64, 104.8, 104.8, 210, 210}};  // RTX 5090

struct Gpu {
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block can ask for
  Peaks like = kH100;

  static Gpu of(int multiprocessors, int shared_bytes, int capability) {
    const Peaks* like = kKnownCards;
    for (const Peaks& each : kKnownCards) like = each.capability <= capability ? &each : like;
    return {multiprocessors, shared_bytes, *like};
  }

  // These three are for one microsecond. The first two are estimates: an H100 runs at up to
  // 1980 MHz, and a large copy moves 3.0e6 bytes on it.
  double clocks() const { return 1900 * clock_ratio(); }
  double bytes() const { return 2.7e6 * scaled(like.gigabytes, kH100.gigabytes); }

  // By cuBLAS. At 4096 x 4096 x 4096 an H100 makes 4.3e8 in bfloat16, 2.2e8 in TF32 and 2.7e7 in
  // float32. A type that the card lacks runs as float32.
  double products(DType dtype, bool tf32 = false) const {
    if (dtype == DType::kFloat64) return 2.6e7 * scaled(like.float64, kH100.float64);
    if (dtype == DType::kFloat16) return 4e8 * scaled(like.float16, kH100.float16);
    if (dtype == DType::kBFloat16 && like.bfloat16 > 0) {
      return 4e8 * scaled(like.bfloat16, kH100.bfloat16);
    }
    if (dtype == DType::kFloat32 && tf32 && has_tf32()) return 2e8 * scaled(like.tf32, kH100.tf32);
    return 2.6e7 * scaled(like.float32, kH100.float32);
  }

  double clock_ratio() const { return like.megahertz / kH100.megahertz; }
  bool has_tf32() const { return like.tf32 > 0; }

  // Whether so many products in bfloat16 are clearly cheaper than the one in float32 they replace.
  bool gains_by_terms(int terms) const {
    return products(DType::kBFloat16) > 1.5 * terms * products(DType::kFloat32);
  }

 private:
  double scaled(double own, double of_h100) const {
    return own / of_h100 * multiprocessors / like.multiprocessors;
  }
};

}  // namespace spmm
