// Self-attention with rotary positions, for a block of queries at a time.
//
// Only the keys that a block can see are scored, and the gradient scores them again. So memory
// grows with the length and not with its square, and so does time if the reach is bounded.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

struct Span {
  int64_t size() const { return end - begin; }
  int64_t begin, end;
};

// The tensors and bounds of one call. Frames count from the oldest key.
struct Inputs {
  Inputs(const Call& call, int64_t heads)
      : frames(call.Size('S')),
        heads(heads),
        head_dim(2 * call.Size('H')),
        dim(heads * head_dim),
        x(call.Input<float>("x")),
        cos(call.Input<float>("cos")),
        sin(call.Input<float>("sin")),
        lengths(call.Lengths("lengths", 'S')),
        past(call.Input<int32_t>("bounds")[0]),
        reach(call.Input<int32_t>("bounds")[1]),
        chunk(call.Input<int32_t>("bounds")[2]),
        history(call.Input<int32_t>("bounds")[3]) {
    Require(call.Size('W') == 3 * dim, "x must hold a query, a key and a value for each head");
    Require(0 <= past && past <= frames && reach >= 0 && chunk > 0 && history >= 0,
            "the bounds of attention are out of range");
  }

  // Neither end falls as the query rises.
  Span Visible(int64_t query, int64_t length) const {
    const int64_t start = query - (query - past) % chunk;
    return {std::max({int64_t{0}, query - reach, start - history}),
            std::min({length, query + reach + 1, start + chunk})};
  }

  int64_t Widest() const { return std::min({frames, 2 * reach + 1, history + chunk}); }
  int64_t Cost() const { return (frames - past) * (Widest() + 32) * dim; }

  const int64_t frames, heads, head_dim, dim;
  const float *const x, *const cos, *const sin;
  const int32_t* const lengths;
  const int64_t past, reach, chunk, history;
};

// Turns each pair (i, i + half) of the frames by its angle, or back if `direction` is -1.
ASRKIT_VECTORIZED void Rotate(const Inputs& in, Span frames, float direction, float scale,
                              Matrix from, float* to, int64_t to_down) {
  const int64_t half = in.head_dim / 2;
  for (int64_t t = frames.begin; t < frames.end; ++t) {
    const float* x = from.From(t, 0).data;
    float* y = to + t * to_down;
    for (int64_t i = 0; i < in.head_dim + 15; i += 16) __builtin_prefetch(x + 8 * from.down + i);
#pragma omp simd
    for (int64_t i = 0; i < half; ++i) {
      const float cos = scale * in.cos[t * half + i];
      const float sin = scale * direction * in.sin[t * half + i];
      y[i] = x[i] * cos - x[half + i] * sin;
      y[half + i] = x[half + i] * cos + x[i] * sin;
    }
  }
}

// In place, with zeros outside `visible`.
ASRKIT_VECTORIZED void Softmax(float* row, int64_t size, Span visible) {
  float *scores = row + visible.begin, top = scores[0], sum = 0;
  const int64_t count = visible.size();
#pragma omp simd reduction(max : top)
  for (int64_t i = 0; i < count; ++i) top = scores[i] > top ? scores[i] : top;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += scores[i] = Exp(scores[i] - top);
  const float scale = 1 / sum;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
  std::fill(row, scores, 0.f);
  std::fill(scores + count, row + size, 0.f);
}

// From the gradient of the shares to that of the scores, in place.
ASRKIT_VECTORIZED void SoftmaxBackward(const float* shares, int64_t rows, int64_t size, float* by) {
  for (int64_t row = 0; row < rows; ++row, shares += size, by += size) {
    float mean = 0;
#pragma omp simd reduction(+ : mean)
    for (int64_t i = 0; i < size; ++i) mean += shares[i] * by[i];
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) by[i] = shares[i] * (by[i] - mean);
  }
}

// One head of one utterance.
class Head {
 public:
  Head(const Inputs& in, int64_t number)
      : in_(in),
        row_(number / in.heads),
        column_(number % in.heads * in.head_dim),
        size_(in.head_dim),
        length_(in.lengths[row_]),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        queries_(length_ * size_),
        keys_(length_ * size_) {
    Rotate(in, {in.past, length_}, 1, scale_, Part(0), queries_.data(), size_);
    Rotate(in, {0, length_}, 1, 1, Part(1), keys_.data(), size_);
  }

  void Forward(float* y) {
    Clear({std::max(length_, in_.past), in_.frames}, y + OutputOf(0), in_.dim);
    ForEachBlock([&](Span queries, Span keys, Matrix shares) {
      Multiply({queries.size(), keys.size(), size_, shares, Part(2).From(keys.begin, 0),
                y + OutputOf(queries.begin), in_.dim});
    });
  }

  void Backward(const float* upstream, float* by_x) {
    const int64_t down = 3 * in_.dim;
    by_x += row_ * in_.frames * down + column_;
    Clear({0, in_.past}, by_x, down);
    Clear({length_, in_.frames}, by_x, down);
    Clear({length_, in_.frames}, by_x + in_.dim, down);
    Clear({0, in_.frames}, by_x + 2 * in_.dim, down);
    std::vector<float> by_queries(queries_.size()), by_keys(keys_.size()), by_scores;
    ForEachBlock([&](Span queries, Span keys, Matrix shares) {
      const int64_t rows = queries.size(), columns = keys.size();
      by_scores.resize(rows * columns);
      const Matrix up{upstream + OutputOf(queries.begin), in_.dim}, by{by_scores.data(), columns};
      float* by_value = by_x + keys.begin * down + 2 * in_.dim;
      float *by_key = &by_keys[keys.begin * size_], *by_query = &by_queries[queries.begin * size_];
      Multiply({columns, rows, size_, shares.Transposed(), up, by_value, down, {by_value, down}});
      Multiply({rows, size_, columns, up, Part(2).From(keys.begin, 0).Transposed(),
                by_scores.data(), columns});
      SoftmaxBackward(shares.data, rows, columns, by_scores.data());
      Multiply({rows, columns, size_, by, From(keys_, keys), by_query, size_});
      Multiply({columns,
                rows,
                size_,
                by.Transposed(),
                From(queries_, queries),
                by_key,
                size_,
                {by_key, size_}});
    });
    Rotate(in_, {in_.past, length_}, -1, scale_, {by_queries.data(), size_}, by_x, down);
    Rotate(in_, {0, length_}, -1, 1, {by_keys.data(), size_}, by_x + in_.dim, down);
  }

 private:
  void ForEachBlock(const std::function<void(Span, Span, Matrix)>& use) const {
    const int64_t block = std::clamp<int64_t>(in_.Widest() / 8 * 8, 16, 256);
    std::vector<float> shares;
    for (int64_t first = in_.past; first < length_; first += block) {
      const Span queries{first, std::min(first + block, length_)};
      const Span keys{in_.Visible(first, length_).begin, in_.Visible(queries.end - 1, length_).end};
      shares.resize(queries.size() * keys.size());
      Multiply({queries.size(), size_, keys.size(), From(queries_, queries),
                From(keys_, keys).Transposed(), shares.data(), keys.size()});
      for (int64_t query = first; query < queries.end; ++query) {
        const Span own = in_.Visible(query, length_);
        Softmax(&shares[(query - first) * keys.size()], keys.size(),
                {own.begin - keys.begin, own.end - keys.begin});
      }
      use(queries, keys, {shares.data(), keys.size()});
    }
  }

  void Clear(Span frames, float* head, int64_t down) const {
    for (int64_t t = frames.begin; t < frames.end; ++t) std::fill_n(head + t * down, size_, 0.f);
  }

  // The queries, the keys or the values, as they came.
  Matrix Part(int part) const {
    return Matrix{in_.x, 3 * in_.dim}.From(row_ * in_.frames, part * in_.dim + column_);
  }
  Matrix From(const std::vector<float>& rows, Span span) const {
    return {&rows[span.begin * size_], size_};
  }
  int64_t OutputOf(int64_t query) const {
    return (row_ * (in_.frames - in_.past) + query - in_.past) * in_.dim + column_;
  }

  const Inputs& in_;
  const int64_t row_, column_, size_, length_;
  const float scale_;
  std::vector<float> queries_, keys_;  // Rotated.
};

class Attention : protected Threaded {
 public:
  static Signature Describe() {
    return {"AsrkitAttention",
            {{"x", "float", "BSW"},
             {"lengths", "int32", "B"},
             {"bounds", "int32", "4"},
             {"cos", "float", "SH"},
             {"sin", "float", "SH"}},
            {{"y", "float", "BTD"}},
            {"heads: int >= 1", "threads: int >= 1"}};
  }

  explicit Attention(const Attrs& attrs) : Threaded(attrs), heads_(attrs.Int("heads")) {}

  void Compute(Call& call) const {
    const Inputs in(call, heads_);
    const int64_t batch = call.Size('B');
    call.SetSize('T', in.frames - in.past);
    call.SetSize('D', in.dim);
    float* y = call.Output<float>("y");
    ParallelFor(batch * heads_, batch * in.Cost(), threads_,
                [&](int64_t number) { Head(in, number).Forward(y); });
  }

 protected:
  const int64_t heads_;
};

struct AttentionGradient : Attention {
  using Attention::Attention;

  static Signature Describe() {
    return GradientOf(Attention::Describe(), "Gradient", {{"by_x", "float", "BSW"}});
  }

  void Compute(Call& call) const {
    const Inputs in(call, heads_);
    const int64_t batch = call.Size('B');
    Require(call.Size('T') == in.frames - in.past && call.Size('D') == in.dim,
            "upstream must have the shape of the output");
    const float* up = call.Input<float>("upstream");
    float* by_x = call.Output<float>("by_x");
    ParallelFor(batch * heads_, 3 * batch * in.Cost(), threads_,
                [&](int64_t number) { Head(in, number).Backward(up, by_x); });
  }
};

[[maybe_unused]] const bool registered = Register<Attention>() && Register<AttentionGradient>();

}  // namespace
}  // namespace asrkit
