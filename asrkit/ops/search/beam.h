// What the searches share: hypotheses, the choice of tokens to try, and the pruning of a beam.
#pragma once

#include <algorithm>
#include <cmath>

#include "fusion.h"

namespace asrkit {

constexpr int32_t kBlankToken = 0;  // For an attention decoder it is the start and the end.
constexpr double kLogZero = -1e30;

inline double LogSum(double a, double b) {
  const double gap = std::abs(a - b);
  return std::max(a, b) + (gap < 40 ? std::log(1 + std::exp(-gap)) : 0);
}

// A row-major view of floats that belong to the caller.
struct Matrix {
  const float* operator[](int64_t row) const { return values + row * columns; }
  const float* values;
  int64_t rows, columns;
};

struct Token {
  int32_t id, first_frame, last_frame;
  float log_prob;  // The highest over its frames.
};
using Tokens = std::vector<Token>;

struct Result {
  Tokens tokens;
  double score;
};

// A token sequence as its hash and fusion state. It is cheap to extend, so most candidates are
// pruned before any list of tokens is copied.
struct Prefix {
  // Returns this prefix with one more token.
  Prefix Then(int32_t token, const Fusion& fusion) const {
    Prefix next = {HashWith(token), state, bonus, hash};
    next.bonus += fusion.Extend(next.state, token);
    return next;
  }
  uint64_t HashWith(int32_t token) const { return MixBits(hash + token); }

  uint64_t hash;
  Fusion::State state;
  double bonus;  // The sum of what the language model and hotwords have added.
  uint64_t parent_hash = 0;
};

inline Prefix EmptyPrefix(const Fusion& fusion) { return {0x243f6a8885a308d3, fusion.Start(), 0}; }

// Returns the score that an item is left with if the hotword under way is not completed.
template <class T>
double ScoreWithoutLookahead(const T& item, const Fusion& fusion) {
  return item.Score() - fusion.HotwordLookahead(item.prefix.state);
}

// Keeps `count` items, with the highest Score() first. Half of them are chosen by
// ScoreWithoutLookahead(), so that the beginnings of hotwords cannot crowd out what was said.
template <class T>
void KeepBest(std::vector<T>& items, size_t count, const Fusion& fusion) {
  count = std::min(count, items.size());
  std::vector<std::pair<double, size_t>> order;  // The index keeps equals in their order.
  order.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i)
    order.emplace_back(-ScoreWithoutLookahead(items[i], fusion), i);
  const auto half = order.begin() + count / 2, end = order.begin() + count;
  std::nth_element(order.begin(), half, order.end());
  for (auto& [key, i] : order) key -= fusion.HotwordLookahead(items[i].prefix.state);
  std::nth_element(half, end, order.end());
  std::sort(order.begin(), end);
  std::vector<T> kept;
  kept.reserve(count);
  for (size_t i = 0; i < count; ++i) kept.push_back(std::move(items[order[i].second]));
  items = std::move(kept);
}

// Drops the items that are out of the fusion's reach, and those that can no longer differ from a
// better one: its fusion is in the same state, and `context(item)` hashes all else that matters.
template <class T, class Context>
void Recombine(std::vector<T>& items, const Fusion& fusion, Context context) {
  double best = kLogZero;
  for (const T& each : items) best = std::max(best, ScoreWithoutLookahead(each, fusion));
  const double least = best - fusion.reach();
  constexpr uint32_t kFree = -1;
  std::vector<uint32_t> slots(size_t{2} << std::ilogb(2 * items.size() + 1), kFree);
  std::vector<uint64_t> futures;  // Of the items that are kept, which move to the front.
  futures.reserve(items.size());
  for (T& each : items) {
    if (each.Score() < least) continue;
    const uint64_t future = MixBits(fusion.Future(each.prefix.state) + context(each));
    size_t slot = future & (slots.size() - 1);
    while (slots[slot] != kFree && futures[slots[slot]] != future) ++slot &= slots.size() - 1;
    const bool is_new = slots[slot] == kFree;
    if (is_new) slots[slot] = futures.size(), futures.push_back(future);
    T& kept = items[slots[slot]];
    if (&kept != &each && (is_new || each.Score() > kept.Score())) kept = std::move(each);
  }
  items.erase(items.begin() + futures.size(), items.end());
}

// Returns the tokens that a beam of this size should try. The blank is not among them.
inline std::vector<int32_t> LikelyTokens(const float* log_probs, const Fusion& fusion,
                                         size_t beam_size) {
  const float threshold =
      *std::max_element(log_probs, log_probs + fusion.vocabulary()) - fusion.margin();
  std::vector<int32_t> tokens;
  for (int32_t token = 1; token < fusion.vocabulary(); ++token) {
    if (log_probs[token] >= threshold) tokens.push_back(token);
  }
  // The fusion may prefer a token that is well down the model's own list.
  const size_t most = fusion.is_empty() ? beam_size : std::max<size_t>(2 * beam_size, 32);
  if (tokens.size() > most) {
    std::nth_element(tokens.begin(), tokens.begin() + most, tokens.end(),
                     [&](int32_t a, int32_t b) { return log_probs[a] > log_probs[b]; });
    tokens.resize(most);
  }
  return tokens;
}

inline std::vector<Result> BestFirst(std::vector<Result> results) {
  std::stable_sort(results.begin(), results.end(),
                   [](const Result& a, const Result& b) { return a.score > b.score; });
  return results;
}

}  // namespace asrkit
