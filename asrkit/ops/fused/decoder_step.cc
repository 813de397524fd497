// A Transformer decoder's step, for searches. ../_decoder_steps.py has the plain forms.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

class WithHeads : protected Threaded {
 public:
  explicit WithHeads(const Attrs& attrs) : Threaded(attrs), heads_(attrs.Int("heads")) {}

 protected:
  const int64_t heads_;
};

// Self-attention for one query. Each of `seen` points to a key, which its value follows.
ASRKIT_VECTORIZED void AttendToSlots(const float* query, const std::vector<const float*>& seen,
                                     int64_t heads, int64_t dim, float* out) {
  const int64_t count = seen.size(), size = dim / heads;
  const float scale = 1 / std::sqrt(float(size));
  std::vector<float> weights(heads * count);
  for (int64_t slot = 0; slot < count; ++slot) {
    for (int64_t head = 0; head < heads; ++head) {
      const float *a = query + head * size, *b = seen[slot] + head * size;
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < size; ++i) sum += a[i] * b[i];
      weights[head * count + slot] = sum * scale;
    }
  }
  for (int64_t head = 0; head < heads; ++head) Softmax(&weights[head * count], count);
  std::fill_n(out, dim, 0.f);
  for (int64_t slot = 0; slot < count; ++slot) {
    for (int64_t head = 0; head < heads; ++head) {
      const float weight = weights[head * count + slot], *value = seen[slot] + dim + head * size;
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) out[head * size + i] += weight * value[i];
    }
  }
}

struct CachedAttention : WithHeads {
  using WithHeads::WithHeads;

  static Signature Describe() {
    return {"AsrkitCachedAttention",
            {{"projected", "float", "NP"},
             {"cache", "float", "CK"},
             {"slots", "int32", "NL"},
             {"counts", "int32", "N"}},
            {{"y", "float", "ND"}},
            {"heads: int >= 1", "threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t tokens = call.Size('N'), dim = call.Size('P') / 3;
    const int64_t cached = call.Size('C'), longest = call.Size('L');
    Require(call.Size('P') == 3 * dim && call.Size('K') == 2 * dim && dim > 0 && dim % heads_ == 0,
            "projected must have 3 * dim columns and cache 2 * dim, with whole heads");
    const float *projected = call.Input<float>("projected"), *cache = call.Input<float>("cache");
    const int32_t *slots = call.Input<int32_t>("slots"), *counts = call.Lengths("counts", 'L');
    Require(std::all_of(slots, slots + tokens * longest,
                        [&](int32_t slot) { return slot >= 0 && slot < cached + tokens; }),
            "a slot is neither in the cache nor among the tokens");
    call.SetSize('D', dim);
    float* y = call.Output<float>("y");
    ParallelFor(tokens, 8 * tokens * longest * dim, threads_, [&](int64_t token) {
      std::vector<const float*> seen(counts[token]);
      for (size_t i = 0; i < seen.size(); ++i) {
        const int64_t slot = slots[token * longest + i];
        seen[i] =
            slot < cached ? cache + slot * 2 * dim : projected + (slot - cached) * 3 * dim + dim;
      }
      AttendToSlots(projected + token * 3 * dim, seen, heads_, dim, y + token * dim);
    });
  }
};

// The softmax of some queries over some frames, not yet divided by its total.
struct PartialSums {
  float *tops, *totals;  // [queries]: the highest score, and the sum of e^(score - top).
  float* sums;           // [queries, dim]: the frames, weighted likewise.
};

// Attends from a few queries to frames that are both keys and values. Each query has a lane of
// kVectors vectors, so the frames need no packing. A block of them is still in the cache when its
// weights are known, so each comes from memory once.
template <int kVectors>
class FrameAttention {
 public:
  static constexpr int64_t kLanes = 8, kQueries = kVectors * kLanes;

  static void Run(Matrix queries, int64_t count, Matrix frames, int64_t time, int64_t dim,
                  const PartialSums& out) {
    std::vector<Lanes> lanes(dim), sums(dim);
    for (int64_t q = 0; q < count; ++q) {
      for (int64_t i = 0; i < dim; ++i) lanes[i].at[q] = *queries.From(q, i).data;
    }
    Lanes weights[kBlock], tops, totals{}, shrink;
    std::fill_n(tops.at, kQueries, -1e30f);
    for (int64_t first = 0; first < time; first += kBlock) {
      const int64_t size = std::min(kBlock, time - first);
      const Matrix block = frames.From(first, 0);
      Products<kRows, true>(block, size, lanes.data(), dim, nullptr, weights);
      Reweigh(weights, size, tops, totals, shrink);
      Products<kRows, false>(block.Transposed(), dim, weights, size, &shrink, sums.data());
    }
    for (int64_t q = 0; q < count; ++q) {
      out.tops[q] = tops.at[q], out.totals[q] = totals.at[q];
      for (int64_t i = 0; i < dim; ++i) out.sums[q * dim + i] = sums[i].at[q];
    }
  }

 private:
  static constexpr int64_t kBlock = 8;                 // Frames.
  static constexpr int kRows = kVectors == 1 ? 8 : 4;  // Of a tile, which stays in registers.
  typedef float Vector __attribute__((vector_size(4 * kLanes), may_alias));
  struct alignas(4 * kLanes) Lanes {
    Vector& vector(int number) { return reinterpret_cast<Vector*>(at)[number]; }
    float at[kQueries];
  };

  // Sets out to a b, plus `keep` times itself if that is given. `a` is [rows, inner]: a block of
  // frames if kScores, and else its transpose. Meanwhile it prefetches half of the next block.
  template <int kTile, bool kScores>
  static void Products(Matrix a, int64_t rows, Lanes* b, int64_t inner, Lanes* keep, Lanes* out) {
    const int64_t down = kScores ? a.row_stride : 1, across = kScores ? 1 : a.column_stride;
    const float* ahead = a.data + (kScores ? kBlock * down : kBlock * across * 3 / 2);
    int64_t row = 0;
    for (; row + kTile <= rows; row += kTile) {
      Vector sums[kTile][kVectors];
      ForEach<kTile>([&](int i, int j) {
        sums[i][j] = kScores ? Vector{} : keep->vector(j) * out[row + i].vector(j);
      });
      const float* column = a.data + row * down;
#pragma GCC unroll 1
      for (int64_t k = 0; k < inner; ++k, column += across, ahead += kTile / 2) {
        __builtin_prefetch(ahead, 0, 2);
        ForEach<kTile>([&](int i, int j) { sums[i][j] += column[i * down] * b[k].vector(j); });
      }
      ForEach<kTile>([&](int i, int j) { out[row + i].vector(j) = sums[i][j]; });
    }
    if constexpr (kTile > 1) {
      Products<1, kScores>(a.From(row, 0), rows - row, b, inner, keep, out + row);
    }
  }

  template <int kTile, class Use>
  static void ForEach(Use use) {
#pragma GCC unroll 8
    for (int i = 0; i < kTile; ++i) {
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) use(i, j);
    }
  }

  // Moves the running softmax on by a block of scores, which become weights. What was summed
  // before must then be multiplied by `shrink`.
  static void Reweigh(Lanes* scores, int64_t count, Lanes& tops, Lanes& totals, Lanes& shrink) {
    shrink = tops;
    for (int64_t t = 0; t < count; ++t) {
#pragma omp simd
      for (int q = 0; q < kQueries; ++q) tops.at[q] = std::max(tops.at[q], scores[t].at[q]);
    }
#pragma omp simd
    for (int q = 0; q < kQueries; ++q)
      totals.at[q] *= shrink.at[q] = Exp(shrink.at[q] - tops.at[q]);
    for (int64_t t = 0; t < count; ++t) {
#pragma omp simd
      for (int q = 0; q < kQueries; ++q) {
        totals.at[q] += scores[t].at[q] = Exp(scores[t].at[q] - tops.at[q]);
      }
    }
  }
};

constexpr int64_t kMostQueries = FrameAttention<3>::kQueries;

ASRKIT_VECTORIZED void AttendToFrames(Matrix queries, int64_t count, Matrix frames, int64_t time,
                                      int64_t dim, const PartialSums& out) {
  if (count <= FrameAttention<1>::kQueries) {
    FrameAttention<1>::Run(queries, count, frames, time, dim, out);
  } else if (count <= FrameAttention<2>::kQueries) {
    FrameAttention<2>::Run(queries, count, frames, time, dim, out);
  } else {
    FrameAttention<3>::Run(queries, count, frames, time, dim, out);
  }
}

struct SourceAttention : WithHeads {
  using WithHeads::WithHeads;
  // The frames are cut in so many parts whatever the threads and the batch, and so is the rounding.
  static constexpr int64_t kParts = 4;

  static Signature Describe() {
    return {"AsrkitSourceAttention",
            {{"query", "float", "ND"},
             {"kernel", "float", "SK"},
             {"sources", "float", "BFS"},
             {"rows", "int32", "N"}},
            {{"y", "float", "ND"}},
            {"heads: int >= 1", "threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t tokens = call.Size('N'), dim = call.Size('D'), size = dim / heads_;
    const int64_t width = call.Size('S'), time = call.Size('F'), queries = tokens * heads_;
    Require(call.Size('K') == 2 * dim && dim % heads_ == 0 && dim > 0 && time > 0 && width > 0,
            "kernel must have 2 * dim columns, with whole heads, and sources must have frames");
    const int32_t* rows = call.Input<int32_t>("rows");
    Require(std::all_of(rows, rows + tokens,
                        [&](int32_t row) { return row >= 0 && row < call.Size('B'); }),
            "a row is not among the sources");
    const Matrix kernel{call.Input<float>("kernel"), 2 * dim};
    const float* sources = call.Input<float>("sources");
    float* y = call.Output<float>("y");
    if (tokens == 0) return;

    std::vector<float> scaled(call.Input<float>("query"),
                              call.Input<float>("query") + tokens * dim);
    for (float& each : scaled) each /= std::sqrt(float(size));
    std::vector<float> folded(queries * width);  // [tokens, heads, width]
    const int64_t product_cost = (tokens + 8) * dim * width;
    ParallelFor(heads_, product_cost, threads_, [&](int64_t head) {
      Multiply({tokens,
                size,
                width,
                {&scaled[head * size], dim},
                kernel.From(0, head * size).Transposed(),
                &folded[head * width],
                heads_ * width});
    });

    // Neighbours that attend to the same row, as those of a beam or a prompt do, share a pass.
    std::vector<int64_t> starts = {0};
    for (int64_t query = 1; query < queries; ++query) {
      const bool is_full = query - starts.back() == kMostQueries;
      if (is_full || rows[query / heads_] != rows[(query - 1) / heads_]) starts.push_back(query);
    }
    starts.push_back(queries);
    std::vector<float> tops(kParts * queries, -1e30f), totals(kParts * queries);
    std::vector<float> sums(kParts * queries * width);
    ParallelFor((starts.size() - 1) * kParts, queries * time * width, threads_, [&](int64_t job) {
      const int64_t group = job / kParts, part = job % kParts, first = starts[group];
      const int64_t begin = time * part / kParts, end = time * (part + 1) / kParts;
      const int64_t at = part * queries + first;
      const Matrix frames{sources + (rows[first / heads_] * time + begin) * width, width};
      AttendToFrames({&folded[first * width], width}, starts[group + 1] - first, frames,
                     end - begin, width, {&tops[at], &totals[at], &sums[at * width]});
    });

    ParallelFor(heads_, product_cost, threads_, [&](int64_t head) {
      for (int64_t query = head; query < queries; query += heads_) {
        Join({&tops[query], &totals[query], &sums[query * width]}, queries, width,
             &folded[query * width]);
      }
      Multiply({tokens,
                width,
                size,
                {&folded[head * width], heads_ * width},
                kernel.From(0, dim + head * size),
                y + head * size,
                dim});
    });
  }

  // Writes one query's mean frame, from parts that lie `stride` queries apart.
  static void Join(const PartialSums& parts, int64_t stride, int64_t width, float* mean) {
    float shares[kParts], total = 0;
    for (int64_t part = 0; part < kParts; ++part) shares[part] = parts.tops[part * stride];
    Exponentiate(shares, kParts);
    for (int64_t part = 0; part < kParts; ++part)
      total += shares[part] * parts.totals[part * stride];
    std::fill_n(mean, width, 0.f);
    for (int64_t part = 0; part < kParts; ++part) {
      const float share = shares[part] / total, *sum = parts.sums + part * stride * width;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) mean[i] += share * sum[i];
    }
  }
};

struct RowProducts : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitRowProducts",
            {{"x", "float", "ND"}, {"table", "float", "VD"}},
            {{"y", "float", "NV"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t dim = call.Size('D'), count = call.Size('V');
    const Matrix x{call.Input<float>("x"), dim}, table{call.Input<float>("table"), dim};
    Multiply({call.Size('N'), dim, count, x, table.Transposed(), call.Output<float>("y"), count},
             threads_);
  }
};

[[maybe_unused]] const bool registered =
    Register<CachedAttention>() && Register<SourceAttention>() && Register<RowProducts>();

}  // namespace
}  // namespace asrkit
