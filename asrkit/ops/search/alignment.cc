#include "alignment.h"

namespace asrkit {

void CheckIds(const std::vector<int32_t>& ids, int64_t vocabulary) {
  const auto is_wrong = [&](int32_t id) { return id <= kBlankToken || id >= vocabulary; };
  if (vocabulary < 1 || std::any_of(ids.begin(), ids.end(), is_wrong)) {
    throw std::invalid_argument("a token is outside the vocabulary");
  }
}

// The states are blank, token 0, blank, token 1, ..., blank.
std::optional<Result> AlignCtc(const Matrix& log_probs, const std::vector<int32_t>& ids) {
  CheckIds(ids, log_probs.columns);
  if (int64_t(ids.size()) > log_probs.rows) return std::nullopt;
  const int64_t states = 2 * ids.size() + 1;
  const auto id_of = [&](int64_t state) { return state % 2 ? ids[state / 2] : kBlankToken; };
  std::vector<double> best(states, kLogZero);
  best[0] = 0;
  std::vector<uint8_t> back_steps(log_probs.rows * states);
  for (int64_t t = 0; t < log_probs.rows; ++t) {
    for (int64_t s = states - 1; s >= 0; --s) {
      int stride = s > 0 && best[s - 1] > best[s];
      if (s > 1 && id_of(s) != id_of(s - 2) && best[s - 2] > best[s - stride]) stride = 2;
      best[s] = best[s - stride] + log_probs[t][id_of(s)];
      back_steps[t * states + s] = stride;
    }
  }
  int64_t s = states - 1 - (states > 1 && best[states - 2] > best[states - 1]);
  if (!(best[s] > kLogZero / 2)) return std::nullopt;
  Result result = {Tokens(ids.size()), best[s]};
  for (int32_t t = log_probs.rows - 1; t >= 0; s -= back_steps[t-- * states + s]) {
    if (s % 2 == 0) continue;
    Token& token = result.tokens[s / 2];
    const float log_prob = log_probs[t][id_of(s)];
    if (token.id == kBlankToken) token = {id_of(s), t, t, log_prob};
    token.first_frame = t, token.log_prob = std::max(token.log_prob, log_prob);
  }
  return result;
}

std::optional<Result> AlignTransducer(const Joint& joint, const Matrix& frames,
                                      const std::vector<int32_t>& ids) {
  constexpr int64_t kBand = 48;
  CheckIds(ids, joint.vocabulary);
  if (frames.columns != joint.dim) throw std::invalid_argument("the frames have the wrong size");
  const int64_t count = ids.size();
  if (count > frames.rows * joint.max_tokens_per_frame) return std::nullopt;

  struct BackPointer {
    bool by_token;
    float log_prob;
  };
  std::vector<std::vector<BackPointer>> back_pointers(frames.rows);  // [frames, band]
  std::vector<int64_t> band_starts;
  std::vector<double> best(count + 1, kLogZero);  // By the number of tokens emitted.
  best[0] = 0;
  for (int64_t t = 0, first = 0, last = 0; t < frames.rows; ++t) {
    const int64_t centre = std::max_element(&best[first], &best[last] + 1) - best.data();
    first = std::max(first, centre - kBand);
    last = t + 1 == frames.rows ? count : std::max(last, std::min(count, centre + kBand));
    band_starts.push_back(first);
    double by_token = kLogZero;
    float log_prob = 0;
    for (int64_t u = first; u <= last; ++u) {
      back_pointers[t].push_back({u > first && by_token > best[u], log_prob});
      const double here = std::max(best[u], by_token);
      const std::vector<float> log_probs = joint.LogProbs(
          frames[t], [&](int64_t back) { return back < u ? ids[u - 1 - back] : kBlankToken; });
      if (u < count) by_token = here + (log_prob = log_probs[ids[u]]);
      best[u] = here + log_probs[kBlankToken];
    }
  }
  if (!(best[count] > kLogZero / 2)) return std::nullopt;
  Result result = {Tokens(count), best[count]};
  for (int32_t t = frames.rows - 1, u = count; t >= 0; --t) {
    for (; back_pointers[t][u - band_starts[t]].by_token; --u) {
      result.tokens[u - 1] = {ids[u - 1], t, t, back_pointers[t][u - band_starts[t]].log_prob};
    }
  }
  return result;
}

}  // namespace asrkit
