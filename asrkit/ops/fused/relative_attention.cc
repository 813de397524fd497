// Attention with relative positions, over rows that lie end to end. ../_packed.py defines it.
//
// A block of queries is scored against only the distances that it has to some key, and the gradient
// scores it again. So memory grows with a row's length, and not with its square.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

constexpr int64_t kBlock = 24;  // Queries at a time.

// The tensors and sizes of one call.
struct Inputs {
  explicit Inputs(const Call& call)
      : heads(call.Size('H')),
        head_dim(call.Size('E')),
        dim(call.Size('D')),
        scale(1 / std::sqrt(static_cast<float>(head_dim))),
        query(call.Input<float>("query")),
        key(call.Input<float>("key")),
        value(call.Input<float>("value")),
        even(call.Input<float>("even")),
        odd(call.Input<float>("odd")),
        content_bias(call.Input<float>("content_bias")),
        position_bias(call.Input<float>("position_bias")) {
    const int32_t* lengths = call.Lengths("lengths", 'T');
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      starts.push_back(starts.back() + lengths[row]);
      longest = std::max<int64_t>(longest, lengths[row]);
    }
    Require(starts.back() == call.Size('N'), "the lengths must add up to the number of frames");
    Require(heads * head_dim == dim, "the biases must have a value for each channel");
  }

  int64_t Cost() const { return starts.back() * longest * dim; }

  const int64_t heads, head_dim, dim;
  const float scale;
  const float *const query, *const key, *const value, *const even, *const odd;
  const float *const content_bias, *const position_bias;
  std::vector<int64_t> starts{0};  // Each row's first frame, and then the number of frames.
  int64_t longest = 0;
};

// Where the gradient of each input goes.
struct Gradients {
  float *query, *key, *value, *even, *odd, *content_bias, *position_bias;
};

// Replaces `scores` with the softmax of their sum with `more`.
ASRKIT_VECTORIZED void SoftmaxOfSum(float* scores, const float* more, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) scores[i] += more[i];
  Softmax(scores, count);
}

// Some queries of one row, with what they are scored against.
struct Block {
  // Returns where query i's scores for the keys begin, in a [size, distances] matrix.
  int64_t KeysOf(int64_t i) const { return i * distances + size - 1 - i; }

  int64_t at, size;  // The first query's offset in `query`, and the number of queries.
  int64_t keys_at, length;
  int64_t first_position, distances;  // The columns of `Head::positions_` that they need.
};

// One head of the whole batch.
class Head {
 public:
  Head(const Inputs& in, int64_t number)
      : in_(in),
        size_(in.head_dim),
        column_(number * size_),
        span_(std::max<int64_t>(2 * in.longest - 1, 0)),
        positions_(size_ * span_),
        keys_(size_ * in.longest),
        for_content_(kBlock * size_),
        for_position_(kBlock * size_),
        weights_(kBlock * in.longest),
        by_distance_(kBlock * (in.longest + kBlock)) {
    for (int64_t d = 0; d < in.longest; ++d) {
      const float *even = in.even + d * in.dim + column_, *odd = in.odd + d * in.dim + column_;
      for (int64_t i = 0; i < size_; ++i) {
        positions_[i * span_ + in.longest - 1 + d] = even[i] - odd[i];
        positions_[i * span_ + in.longest - 1 - d] = even[i] + odd[i];
      }
    }
  }

  void Forward(float* y) {
    ForEachBlock([&](const Block& b) {
      const Matrix weights{weights_.data(), b.length}, values{in_.value + b.keys_at, in_.dim};
      Multiply({b.size, b.length, size_, weights, values, y + b.at, in_.dim});
    });
  }

  // Adds to the gradients, which start as zeros.
  void Backward(const float* upstream, const Gradients& by) {
    std::vector<float> scores(weights_.size()), positions(span_ * size_);
    std::vector<float> content(for_content_.size()), position(for_position_.size());
    // Adds a' b to `out`, [rows, head_dim].
    const auto add = [&](int64_t rows, int64_t inner, Matrix a, Matrix b, float* out,
                         int64_t stride) {
      Multiply({rows, inner, size_, a.Transposed(), b, out, stride, {out, stride}});
    };
    ForEachBlock([&](const Block& b) {
      const Matrix up{upstream + b.at, in_.dim}, values{in_.value + b.keys_at, in_.dim};
      const Matrix by_key{scores.data(), b.length}, by_distance{by_distance_.data(), b.distances};
      add(b.length, b.size, {weights_.data(), b.length}, up, by.value + b.keys_at, in_.dim);
      Multiply({b.size, size_, b.length, up, values.Transposed(), scores.data(), b.length});
      std::fill_n(by_distance_.data(), b.size * b.distances, 0.f);
      for (int64_t i = 0; i < b.size; ++i) {
        SoftmaxBackward(&weights_[i * b.length], b.length, &scores[i * b.length]);
        std::copy_n(&scores[i * b.length], b.length, &by_distance_[b.KeysOf(i)]);
      }
      add(b.length, b.size, by_key, {for_content_.data(), size_}, by.key + b.keys_at, in_.dim);
      add(b.distances, b.size, by_distance, {for_position_.data(), size_},
          &positions[b.first_position * size_], size_);
      const Matrix keys{in_.key + b.keys_at, in_.dim};
      Multiply({b.size, b.length, size_, by_key, keys, content.data(), size_});
      Multiply({b.size, b.distances, size_, by_distance, PositionsOf(b).Transposed(),
                position.data(), size_});
      for (int64_t t = 0; t < b.size; ++t) {
        for (int64_t i = 0; i < size_; ++i) {
          const float u = in_.scale * content[t * size_ + i];
          const float v = in_.scale * position[t * size_ + i];
          by.query[b.at + t * in_.dim + i] = u + v;
          by.content_bias[column_ + i] += u;
          by.position_bias[column_ + i] += v;
        }
      }
    });
    for (int64_t p = 0; p < span_; ++p) {
      const int64_t distance = in_.longest - 1 - p, at = std::abs(distance) * in_.dim + column_;
      for (int64_t i = 0; i < size_; ++i) {
        by.even[at + i] += positions[p * size_ + i];
        by.odd[at + i] += (distance < 0 ? -1 : 1) * positions[p * size_ + i];
      }
    }
  }

 private:
  Matrix PositionsOf(const Block& b) const { return {&positions_[b.first_position], span_}; }

  // Calls `use(block)` for each block of each row, with its attention weights in `weights_`.
  template <class Use>
  void ForEachBlock(const Use& use) {
    for (size_t row = 0; row + 1 < in_.starts.size(); ++row) {
      const int64_t length = in_.starts[row + 1] - in_.starts[row];
      const int64_t at = in_.starts[row] * in_.dim + column_;
      for (int64_t t = 0; t < length; ++t) {
        for (int64_t i = 0; i < size_; ++i) keys_[i * length + t] = in_.key[at + t * in_.dim + i];
      }
      for (int64_t first = 0; first < length; first += kBlock) {
        const int64_t size = std::min(kBlock, length - first);
        const Block block{at + first * in_.dim, size, at, length, in_.longest - first - size,
                          length + size - 1};
        Weigh(block);
        use(block);
      }
    }
  }

  void Weigh(const Block& b) {
    const float *u = in_.content_bias + column_, *v = in_.position_bias + column_;
    for (int64_t t = 0; t < b.size; ++t) {
      const float* query = in_.query + b.at + t * in_.dim;
#pragma omp simd
      for (int64_t i = 0; i < size_; ++i) {
        for_content_[t * size_ + i] = in_.scale * (query[i] + u[i]);
        for_position_[t * size_ + i] = in_.scale * (query[i] + v[i]);
      }
    }
    const Matrix for_content{for_content_.data(), size_}, for_position{for_position_.data(), size_};
    const Matrix keys{keys_.data(), b.length};
    Multiply({b.size, size_, b.length, for_content, keys, weights_.data(), b.length});
    Multiply({b.size, size_, b.distances, for_position, PositionsOf(b), by_distance_.data(),
              b.distances});
    for (int64_t i = 0; i < b.size; ++i) {
      SoftmaxOfSum(&weights_[i * b.length], &by_distance_[b.KeysOf(i)], b.length);
    }
  }

  const Inputs& in_;
  const int64_t size_, column_, span_;
  std::vector<float> positions_;  // [head_dim, span], from the earliest key to the latest.
  std::vector<float> keys_;       // One row's, [head_dim, length].
  std::vector<float> for_content_, for_position_;  // A block's queries, with each bias and scaled.
  std::vector<float> weights_, by_distance_;
};

struct RelativeAttention : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitRelativeAttention",
            {{"lengths", "int32", "B"},
             {"query", "float", "1ND"},
             {"key", "float", "1ND"},
             {"value", "float", "1ND"},
             {"even", "float", "1TD"},
             {"odd", "float", "1TD"},
             {"content_bias", "float", "HE"},
             {"position_bias", "float", "HE"}},
            {{"y", "float", "1ND"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const Inputs in(call);
    float* y = call.Output<float>("y");
    ParallelFor(in.heads, in.Cost(), threads_, [&](int64_t head) { Head(in, head).Forward(y); });
  }
};

struct RelativeAttentionGradient : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    const Signature op = RelativeAttention::Describe();
    std::vector<Port> outputs(op.inputs.begin() + 1, op.inputs.end());
    for (Port& each : outputs) each.name = "by_" + each.name;
    return GradientOf(op, "Gradient", outputs);
  }

  void Compute(Call& call) const {
    const Inputs in(call);
    const auto zeros = [&](const char* name, int64_t rows) {
      float* out = call.Output<float>(name);
      std::fill_n(out, rows * in.dim, 0.f);
      return out;
    };
    const int64_t frames = call.Size('N'), time = call.Size('T');
    const Gradients by{zeros("by_query", frames),   zeros("by_key", frames),
                       zeros("by_value", frames),   zeros("by_even", time),
                       zeros("by_odd", time),       zeros("by_content_bias", 1),
                       zeros("by_position_bias", 1)};
    const float* up = call.Input<float>("upstream");
    ParallelFor(in.heads, 3 * in.Cost(), threads_,
                [&](int64_t head) { Head(in, head).Backward(up, by); });
  }
};

[[maybe_unused]] const bool registered =
    Register<RelativeAttention>() && Register<RelativeAttentionGradient>();

}  // namespace
}  // namespace asrkit
