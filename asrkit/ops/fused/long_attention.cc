// Attention with an online softmax (Milakov and Gimelshein 2018), so the scores never leave the
// first-level cache. Each lane of a vector has a query, and keys and values need no packing.
#include "long_attention.h"

#include <algorithm>
#include <vector>

#include "../simd.h"
#include "instruction_sets.h"
#include "matrix_registers.h"

namespace asrkit {
namespace {

// Returns 2^x for x <= 0, to about 2e-7, and at least 2^-100. It is much cheaper than Exp.
inline float Exp2(float x) {
  constexpr float kRounder =
      12582912.f + 127;  // Adding it leaves a float's exponent in the low bits.
  x = x < -100.f ? -100.f : x;
  const float shifted = x + kRounder, r = x - (shifted - kRounder), square = r * r;
  const float upper =
      (0.00132647274f * r + 0.00967151297f) * square + (0.0555073375f * r + 0.240222421f);
  return (upper * square + (0.693146978f * r + 1)) *
         BitCast<float>(BitCast<uint32_t>(shifted) << 23);
}

template <int kLanes, int kRows>
class QueryBlock {
  using Tile = Sums<kLanes, kRows, 3>;
  static constexpr int64_t kQueries = Tile::kWidth, kKeys = 128;

 public:
  static void AttendAll(const LongAttention& head) {
    QueryBlock block(head);
    for (int64_t first = 0; first < head.length; first += kQueries) block.Attend(first);
  }

 private:
  struct alignas(4 * kLanes) Lanes {
    float of[kQueries];
  };

  explicit QueryBlock(const LongAttention& head)
      : head_(head),
        keys_((head.length + kKeys) * head.size),
        values_(keys_.size()),
        queries_(head.size),
        sums_(head.size) {
    for (int64_t t = 0; t < head.length; ++t) {
      std::copy_n(head.keys.From(t, 0).data, head.size, &keys_[t * head.size]);
      for (int64_t i = 0; i < head.size; i += kRows) {
        std::copy_n(head.values.From(t, i).data, kRows, &values_[ValuesAt(t, i)]);
      }
    }
  }

  // Returns where a frame's values from i to i + kRows lie. AddValues reads them in this order.
  int64_t ValuesAt(int64_t frame, int64_t i) const {
    return frame / kKeys * kKeys * head_.size + i * kKeys + frame % kKeys * kRows;
  }

  void Attend(int64_t first) {
    const int64_t count = std::min(kQueries, head_.length - first);
    for (int64_t q = 0; q < count; ++q) {
      for (int64_t i = 0; i < head_.size; ++i)
        queries_[i].of[q] = *head_.queries.From(first + q, i).data / kLn2;
    }
    std::fill(sums_.begin(), sums_.end(), Lanes{});
    std::fill_n(top_.of, kQueries, std::numeric_limits<float>::lowest());
    total_ = {};
    for (int64_t key = 0; key < head_.length; key += kKeys) {
      const int64_t keys = std::min(kKeys, head_.length - key);
      Score(key, keys);
      Exponentiate(keys);
      AddValues(key, keys);
    }
    for (int64_t q = 0; q < count; ++q) {
      float *out = head_.out + (first + q) * head_.out_stride, scale = 1 / total_.of[q];
      for (int64_t i = 0; i < head_.size; ++i) out[i] = sums_[i].of[q] * scale;
    }
  }

  void Score(int64_t first, int64_t count) {
    const int64_t size = head_.size;
    for (int64_t key = 0; key < count; key += kRows) {
      Tile tile({nullptr, 0});
      const float* keys = &keys_[(first + key) * size];
#pragma GCC unroll 1
      for (int64_t i = 0; i < size; ++i) tile.Add(keys + i, size, queries_[i].of);
      tile.Store(weights_[key].of, kQueries);
    }
  }

  // Turns the scores into weights relative to the highest so far, and rescales the earlier sums.
  void Exponentiate(int64_t count) {
    Lanes top = top_, total, decay;
    for (int64_t key = 0; key < count; ++key) {
      EachLane([&](int q) {
        top.of[q] = weights_[key].of[q] > top.of[q] ? weights_[key].of[q] : top.of[q];
      });
    }
    EachLane(
        [&](int q) { total.of[q] = total_.of[q] * (decay.of[q] = Exp2(top_.of[q] - top.of[q])); });
    for (int64_t key = 0; key < count; ++key) {
      EachLane([&](int q) {
        total.of[q] += weights_[key].of[q] = Exp2(weights_[key].of[q] - top.of[q]);
      });
    }
    for (Lanes& sum : sums_) EachLane([&](int q) { sum.of[q] *= decay.of[q]; });
    top_ = top, total_ = total;
  }

  void AddValues(int64_t first, int64_t count) {
    for (int64_t i = 0; i < head_.size; i += kRows) {
      Tile tile({sums_[i].of, kQueries});
      const float* values = &values_[ValuesAt(first, i)];
#pragma GCC unroll 1
      for (int64_t key = 0; key < count; ++key) tile.Add(values + key * kRows, 1, weights_[key].of);
      tile.Store(sums_[i].of, kQueries);
    }
  }

  template <class Use>
  static void EachLane(Use use) {
#pragma omp simd
    for (int q = 0; q < kQueries; ++q) use(q);
  }

  const LongAttention& head_;
  std::vector<float> keys_, values_;   // [length, size], and some zeros.
  std::vector<Lanes> queries_, sums_;  // [size]
  Lanes weights_[kKeys], top_, total_;
};

auto Fastest() -> void (*)(const LongAttention&) {
#ifdef __x86_64__
  if (HasAvx512()) return Avx512<QueryBlock<16, 8>::AttendAll>;
  if (HasAvx2()) return Avx2<QueryBlock<8, 4>::AttendAll>;
#endif
  return Portable<QueryBlock<4, 4>::AttendAll>;
}

}  // namespace

void Attend(const LongAttention& head) {
  static const auto attend = Fastest();
  attend(head);
}

}  // namespace asrkit
