#include <functional>

#include "alignment.h"

namespace asrkit {
namespace {

// How many tokens to either side a frame tries: of the best position so far in the rough pass, and
// of that pass's alignment in the exact one.
constexpr int64_t kRoughBand = 128, kExactBand = 6;

// The numbers of tokens emitted, from `first` to `last`, that are tried at one frame.
struct Band {
  int64_t first, last;
};

// The last step of the best path to a node, which is a frame and a number of tokens emitted.
struct BackPointer {
  int32_t duration = 0;
  bool by_token = false;
  float log_prob = 0;
};

// The lattice of one transcript.
struct Lattice {
  // Returns the best path within the bands. `columns` has each token's place among `outputs`, and
  // `band_at(t, best)` is told the best position at frame t.
  std::optional<Result> Viterbi(const Dense& outputs, const std::vector<int32_t>& columns,
                                const std::function<Band(int64_t, int64_t)>& band_at) const;

  const TdtModel& model;
  const Matrix& frames;
  const std::vector<int32_t>& ids;
  std::vector<PredictorState*> states;  // After each number of tokens.
};

std::optional<Result> Lattice::Viterbi(const Dense& outputs, const std::vector<int32_t>& columns,
                                       const std::function<Band(int64_t, int64_t)>& band_at) const {
  struct Node {
    double score = kLogZero;
    BackPointer back;
  };
  const int64_t count = ids.size(), end = frames.rows, reach = model.longest_duration() + 1;
  // The next few frames, in a ring. A step past the end arrives at the end.
  std::vector<std::vector<Node>> ahead(reach, std::vector<Node>(count + 1));
  std::vector<std::vector<BackPointer>> back_pointers(end + 1);  // [frames, band]
  std::vector<int64_t> band_starts(end + 1, count);
  ahead[0][0].score = 0;
  const auto by_score = [](const Node& a, const Node& b) { return a.score < b.score; };
  Band band = {0, 0};
  for (int64_t t = 0; t < end; ++t) {
    Node* const here = ahead[t % reach].data();
    // Without the duration 0, each of the remaining tokens needs a frame.
    const int64_t first = std::max(band.first, model.can_stay() ? 0 : count - (end - t));
    const int64_t reached = std::min(count, band.last + 1);
    const Band next =
        band_at(t, std::max_element(here + first, here + reached + 1, by_score) - here);
    band.first = std::max(first, next.first);
    band.last = t + 1 == end ? count : std::clamp(next.last, band.last, count);
    band_starts[t] = band.first;
    const std::vector<PredictorState*> tried(&states[band.first], &states[band.last] + 1);
    const std::vector<TdtScores> scores =
        model.Join(std::vector(tried.size(), frames[t]), tried, outputs);
    for (int64_t u = band.first; u <= band.last; ++u) {
      back_pointers[t].push_back(here[u].back);
      const TdtScores& own = scores[u - band.first];
      for (int by_token = 0; by_token <= (u < count); ++by_token) {
        const float log_prob = own.tokens[by_token ? columns[u] : kBlankToken];
        for (int64_t duration = !by_token; duration < reach; ++duration) {
          const int64_t then = std::min(t + duration, end);
          const double score = here[u].score + log_prob + own.DurationsOf(by_token)[duration];
          Node& node = ahead[then % reach][u + by_token];
          if (score > node.score) node = {score, {int32_t(then - t), bool(by_token), log_prob}};
        }
      }
    }
    std::fill(here + band.first, here + std::min(count, band.last + 1) + 1, Node{});
  }
  const Node& last = ahead[end % reach][count];
  if (!(last.score > kLogZero / 2)) return std::nullopt;
  back_pointers[end] = {last.back};
  Result result = {Tokens(count), last.score};
  for (int32_t t = end, u = count; u > 0;) {
    const BackPointer step = back_pointers[t][u - band_starts[t]];
    t -= step.duration, u -= step.by_token;
    if (step.by_token)
      result.tokens[u] = {ids[u], t, t + std::max(step.duration - 1, 0), step.log_prob};
  }
  return result;
}

}  // namespace

// A node's probabilities need the logits of the whole vocabulary, which for a large one is too slow
// for every node. So a rough pass first finds the path as if there were only the transcript's
// tokens.
std::optional<Result> AlignTdt(const TdtModel& model, const Matrix& frames,
                               const std::vector<int32_t>& ids) {
  CheckIds(ids, model.vocabulary());
  if (frames.columns != model.dim()) throw std::invalid_argument("the frames have the wrong size");
  const int64_t count = ids.size();
  if (count > frames.rows * (model.can_stay() ? model.max_tokens_per_frame : 1))
    return std::nullopt;

  Lattice lattice = {model, frames, ids, {}};
  std::vector<std::shared_ptr<PredictorState>> states = {std::make_shared<PredictorState>()};
  for (const int32_t id : ids) {
    states.push_back(std::make_shared<PredictorState>(PredictorState{states.back(), id}));
  }
  for (const auto& each : states) {
    model.Predict({each.get()});
    lattice.states.push_back(each.get());
  }

  std::vector<int32_t> used = {kBlankToken}, columns;
  for (const int32_t id : ids) {
    columns.push_back(std::find(used.begin(), used.end(), id) - used.begin());
    if (columns.back() == int32_t(used.size())) used.push_back(id);
  }
  const auto rough = lattice.Viterbi(model.output.Only(used), columns, [](int64_t, int64_t best) {
    return Band{best - kRoughBand, best + kRoughBand};
  });
  if (!rough) return std::nullopt;
  const auto emitted_before = [&](int64_t t) {
    const auto is_before = [&](const Token& each) { return each.first_frame < t; };
    return std::partition_point(rough->tokens.begin(), rough->tokens.end(), is_before) -
           rough->tokens.begin();
  };
  return lattice.Viterbi(model.output, ids, [&](int64_t t, int64_t) {
    return Band{emitted_before(t) - kExactBand, emitted_before(t + 1) + kExactBand};
  });
}

}  // namespace asrkit
