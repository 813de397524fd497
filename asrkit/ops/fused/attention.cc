// Self-attention with rotary positions, for a block of queries at a time.
//
// Only the keys that a block can see are scored, and the gradient scores them again. So memory
// grows with the length and not with its square, and so does time if the reach is bounded.
#include <cmath>

#include "fused.h"
#include "long_attention.h"

namespace asrkit {
namespace {

// The frames from `begin` up to, but not including, `end`.
struct Span {
  int64_t size() const { return end - begin; }
  int64_t begin, end;
};

// The tensors and bounds of one call. Frames are numbered from the oldest key.
//
// `x` is [batch, frames, 3 * dim]: queries, keys and values side by side. The first `past` frames
// are only keys and values. A query sees keys at most `reach` frames away, and only those in its
// own chunk of `chunk` frames or in the `history` frames before that chunk.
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

  // Returns the keys that a query sees. Neither end moves back for a later query.
  Span Visible(int64_t query, int64_t length) const {
    const int64_t start = query - (query - past) % chunk;
    return {std::max({int64_t{0}, query - reach, start - history}),
            std::min({length, query + reach + 1, start + chunk})};
  }

  int64_t MaxSpan() const { return std::min({frames, 2 * reach + 1, history + chunk}); }
  int64_t Cost() const { return (frames - past) * (MaxSpan() + 32) * dim; }

  const int64_t frames, heads, head_dim, dim;
  const float *const x, *const cos, *const sin;
  const int32_t* const lengths;
  const int64_t past, reach, chunk, history;
};

// Applies the rotary positions: turns each pair (i, i + half) of a frame by its angle, or back if
// `direction` is -1, and multiplies it by `scale`.
ASRKIT_VECTORIZED void Rotate(const Inputs& in, Span frames, float direction, float scale,
                              Matrix from, float* to, int64_t to_stride) {
  const int64_t half = in.head_dim / 2;
  for (int64_t t = frames.begin; t < frames.end; ++t) {
    const float* x = from.From(t, 0).data;
    float* y = to + t * to_stride;
    for (int64_t i = 0; i < in.head_dim + 15; i += 16)
      __builtin_prefetch(x + 8 * from.row_stride + i);
#pragma omp simd
    for (int64_t i = 0; i < half; ++i) {
      const float cos = scale * in.cos[t * half + i];
      const float sin = scale * direction * in.sin[t * half + i];
      y[i] = x[i] * cos - x[half + i] * sin;
      y[half + i] = x[half + i] * cos + x[i] * sin;
    }
  }
}

// Replaces the `visible` part of a row of scores with its softmax, and the rest with zeros.
void MaskedSoftmax(float* row, int64_t size, Span visible) {
  Softmax(row + visible.begin, visible.size());
  std::fill_n(row, visible.begin, 0.f);
  std::fill(row + visible.end, row + size, 0.f);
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
    const bool sees_all = in_.past == 0 && in_.reach >= length_ && in_.chunk >= length_;
    if (sees_all && length_ >= 400 && size_ % 8 == 0) {
      return Attend({length_,
                     size_,
                     {queries_.data(), size_},
                     {keys_.data(), size_},
                     Part(2),
                     y + OutputOf(0),
                     in_.dim});
    }
    ForEachBlock([&](Span queries, Span keys, Matrix weights) {
      Multiply({queries.size(), keys.size(), size_, weights, Part(2).From(keys.begin, 0),
                y + OutputOf(queries.begin), in_.dim});
    });
  }

  void Backward(const float* upstream, float* grad_x) {
    const int64_t row_stride = 3 * in_.dim;
    grad_x += row_ * in_.frames * row_stride + column_;
    Clear({0, in_.past}, grad_x, row_stride);
    Clear({length_, in_.frames}, grad_x, row_stride);
    Clear({length_, in_.frames}, grad_x + in_.dim, row_stride);
    Clear({0, in_.frames}, grad_x + 2 * in_.dim, row_stride);
    std::vector<float> grad_queries(queries_.size()), grad_keys(keys_.size()), grad_scores;
    ForEachBlock([&](Span queries, Span keys, Matrix weights) {
      const int64_t rows = queries.size(), columns = keys.size();
      grad_scores.resize(rows * columns);
      const Matrix up{upstream + OutputOf(queries.begin), in_.dim},
          grad{grad_scores.data(), columns};
      float* grad_value = grad_x + keys.begin * row_stride + 2 * in_.dim;
      float *grad_key = &grad_keys[keys.begin * size_],
            *grad_query = &grad_queries[queries.begin * size_];
      Multiply({columns,
                rows,
                size_,
                weights.Transposed(),
                up,
                grad_value,
                row_stride,
                {grad_value, row_stride}});
      Multiply({rows, size_, columns, up, Part(2).From(keys.begin, 0).Transposed(),
                grad_scores.data(), columns});
      for (int64_t at = 0; at < rows * columns; at += columns) {
        SoftmaxBackward(weights.data + at, columns, &grad_scores[at]);
      }
      Multiply({rows, columns, size_, grad, From(keys_, keys), grad_query, size_});
      Multiply({columns,
                rows,
                size_,
                grad.Transposed(),
                From(queries_, queries),
                grad_key,
                size_,
                {grad_key, size_}});
    });
    Rotate(in_, {in_.past, length_}, -1, scale_, {grad_queries.data(), size_}, grad_x, row_stride);
    Rotate(in_, {0, length_}, -1, 1, {grad_keys.data(), size_}, grad_x + in_.dim, row_stride);
  }

 private:
  // Calls `use(queries, keys, attention weights [queries, keys])` for each block of queries.
  void ForEachBlock(const std::function<void(Span, Span, Matrix)>& use) const {
    const int64_t block = std::clamp<int64_t>(in_.MaxSpan() / 8 * 8, 16, 256);
    std::vector<float> weights;
    for (int64_t first = in_.past; first < length_; first += block) {
      const Span queries{first, std::min(first + block, length_)};
      const Span keys{in_.Visible(first, length_).begin, in_.Visible(queries.end - 1, length_).end};
      weights.resize(queries.size() * keys.size());
      Multiply({queries.size(), size_, keys.size(), From(queries_, queries),
                From(keys_, keys).Transposed(), weights.data(), keys.size()});
      for (int64_t query = first; query < queries.end; ++query) {
        const Span row_span = in_.Visible(query, length_);
        MaskedSoftmax(&weights[(query - first) * keys.size()], keys.size(),
                      {row_span.begin - keys.begin, row_span.end - keys.begin});
      }
      use(queries, keys, {weights.data(), keys.size()});
    }
  }

  void Clear(Span frames, float* head, int64_t row_stride) const {
    for (int64_t t = frames.begin; t < frames.end; ++t)
      std::fill_n(head + t * row_stride, size_, 0.f);
  }

  // Returns this head's queries (0), keys (1) or values (2), before any rotation.
  Matrix Part(int part) const {
    return Matrix{in_.x, 3 * in_.dim}.From(row_ * in_.frames, part * in_.dim + column_);
  }
  Matrix From(const std::vector<float>& rows, Span span) const {
    return {&rows[span.begin * size_], size_};
  }
  // Returns the offset of this head's output for a query.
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
    float* grad_x = call.Output<float>("by_x");
    ParallelFor(batch * heads_, 3 * batch * in.Cost(), threads_,
                [&](int64_t number) { Head(in, number).Backward(up, grad_x); });
  }
};

[[maybe_unused]] const bool registered = Register<Attention>() && Register<AttentionGradient>();

}  // namespace
}  // namespace asrkit
