// A Transformer decoder's step, for searches. ../_decoder_steps.py has the plain forms.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

// Replaces each score with e^(score - top), and returns their sum.
inline float Exponentiate(float* scores, int64_t count, float top) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += scores[i] = Exp(scores[i] - top);
  return sum;
}

inline float Largest(const float* scores, int64_t count, float top) {
#pragma omp simd reduction(max : top)
  for (int64_t i = 0; i < count; ++i) top = scores[i] > top ? scores[i] : top;
  return top;
}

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
  for (float* row = weights.data(); row < weights.data() + heads * count; row += count) {
    const float share = 1 / Exponentiate(row, count, Largest(row, count, row[0]));
    for (int64_t slot = 0; slot < count; ++slot) row[slot] *= share;
  }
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

// Moves the running softmax on by a block of scores, [queries, count], which become weights.
ASRKIT_VECTORIZED void Reweigh(float* scores, int64_t queries, int64_t count, int64_t dim,
                               const PartialSums& partial) {
  for (int64_t query = 0; query < queries; ++query, scores += count) {
    const float top = Largest(scores, count, partial.tops[query]);
    if (top > partial.tops[query]) {
      const float shrink = Exp(partial.tops[query] - top);
      partial.tops[query] = top, partial.totals[query] *= shrink;
#pragma omp simd
      for (int64_t i = 0; i < dim; ++i) partial.sums[query * dim + i] *= shrink;
    }
    partial.totals[query] += Exponentiate(scores, count, top);
  }
}

// Attends from queries, [count, dim], to frames that are both keys and values. A block of frames is
// still in the cache when its weights are known, so each frame comes from memory once.
void AttendToFrames(const float* queries, int64_t count, const float* frames, int64_t time,
                    int64_t dim, const PartialSums& partial) {
  constexpr int64_t kBlock = 48;
  std::vector<float> scores(count * kBlock);
  for (int64_t first = 0; first < time; first += kBlock) {
    const int64_t size = std::min(kBlock, time - first);
    const Matrix block{frames + first * dim, dim};
    Multiply({count, dim, size, {queries, dim}, block.Transposed(), scores.data(), size});
    Reweigh(scores.data(), count, size, dim, partial);
    Multiply(
        {count, size, dim, {scores.data(), size}, block, partial.sums, dim, {partial.sums, dim}});
  }
}

struct SourceAttention : WithHeads {
  using WithHeads::WithHeads;
  // The frames are cut in so many parts whatever the threads and the batch, and so is the rounding.
  static constexpr int64_t kParts = 4;
  static constexpr int64_t kMostQueries = 64;  // In one pass over the frames.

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
    for (int64_t token = 1; token < tokens; ++token) {
      const bool is_full = (token + 1 - starts.back()) * heads_ > kMostQueries;
      if (rows[token] != rows[token - 1] || is_full) starts.push_back(token);
    }
    starts.push_back(tokens);
    std::vector<float> tops(kParts * queries, -1e30f), totals(kParts * queries);
    std::vector<float> sums(kParts * queries * width);
    ParallelFor((starts.size() - 1) * kParts, queries * time * width, threads_, [&](int64_t job) {
      const int64_t group = job / kParts, part = job % kParts, first = starts[group] * heads_;
      const int64_t begin = time * part / kParts, end = time * (part + 1) / kParts;
      const int64_t at = part * queries + first;
      AttendToFrames(&folded[first * width], starts[group + 1] * heads_ - first,
                     sources + (rows[starts[group]] * time + begin) * width, end - begin, width,
                     {&tops[at], &totals[at], &sums[at * width]});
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
    Exponentiate(shares, kParts, Largest(shares, kParts, shares[0]));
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
