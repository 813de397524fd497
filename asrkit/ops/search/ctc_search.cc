#include "frame_search.h"

namespace asrkit {

// A hypothesis for the next frame, whose tokens are copied only if it survives pruning.
struct CtcSearch::Candidate {
  double Score() const { return acoustic + prefix.bonus; }

  Prefix prefix;
  double acoustic;
  Endings sums, maxima;
  // The likelier way to reach it, which gives the tokens their times: the index of a hypothesis in
  // the last frame's beam, and the token that is added to it, or else the blank.
  size_t parent;
  int32_t token;
  int32_t last;  // Its last token.
};

void CtcSearch::Step(const float* log_probs) {
  if (IsGreedy()) return StepGreedily(log_probs);
  const size_t count = beam_.size();
  // A hash table of the beam. `count` marks a free slot.
  std::vector<size_t> slots(size_t{4} << std::ilogb(2 * count), count);
  const auto index_of = [&](uint64_t hash) -> size_t& {
    for (size_t slot = hash;; ++slot) {
      size_t& place = slots[slot & (slots.size() - 1)];
      if (place == count || beam_[place].prefix.hash == hash) return place;
    }
  };
  for (size_t i = 0; i < count; ++i) index_of(beam_[i].prefix.hash) = i;
  const auto extend = [&](const Hypothesis& from, int32_t last, int32_t token) {
    return (token == last ? from.sums.blank : from.acoustic) + log_probs[token];
  };
  const auto extend_best_path = [&](const Hypothesis& from, int32_t last, int32_t token) {
    return (token == last ? from.maxima.blank : from.best_path) + log_probs[token];
  };

  const std::vector<int32_t> tokens = LikelyTokens(log_probs, *fusion_, options_.size);
  std::vector<Candidate> candidates;
  candidates.reserve(4 * count);
  // First each hypothesis stays as it is. If the beam is full, the worst of these sets the score
  // that an extension, in the second loop, must beat.
  double threshold = count == options_.size ? -kLogZero : kLogZero / 2, best = kLogZero;
  for (size_t i = 0; i < count; ++i) {
    const Hypothesis& each = beam_[i];
    const int32_t last = RecentToken(each.tokens, 0);
    const double blank = each.acoustic + log_probs[kBlankToken];
    const double repeat = each.sums.token + log_probs[last];
    const Endings maxima = {each.best_path + log_probs[kBlankToken],
                            each.maxima.token + log_probs[last]};
    Candidate same = {each.prefix, LogSum(blank, repeat), {blank, repeat}, maxima, i, kBlankToken,
                      last};
    if (const size_t parent = index_of(each.prefix.parent_hash);
        parent < count && std::count(tokens.begin(), tokens.end(), last)) {
      const int32_t before = RecentToken(beam_[parent].tokens, 0);
      const double extended = extend(beam_[parent], before, last);
      const double path_score = extend_best_path(beam_[parent], before, last);
      if (path_score > std::max(maxima.blank, maxima.token)) {
        same.parent = parent, same.token = last;
      }
      same.maxima.token = std::max(maxima.token, path_score);
      same.sums.token = LogSum(repeat, extended);
      same.acoustic = LogSum(same.acoustic, extended);
    }
    threshold = std::min(threshold, ScoreWithoutLookahead(same, *fusion_));
    best = std::max(best, ScoreWithoutLookahead(same, *fusion_));
    candidates.push_back(same);
  }
  threshold = std::max(threshold, Floor(best));
  for (size_t i = 0; i < count; ++i) {
    Hypothesis& each = beam_[i];
    const int32_t last = RecentToken(each.tokens, 0);
    if (each.bonus_bounds.empty()) each.bonus_bounds = fusion_->BonusBounds(each.prefix.state);
    float* const bonus_bounds = each.bonus_bounds.data();
    const double needed = threshold - each.Score();
    for (const int32_t token : tokens) {
      if (log_probs[token] + bonus_bounds[token] < needed) continue;
      const Prefix next = each.prefix.Then(token, *fusion_);
      const double extended = extend(each, last, token);
      bonus_bounds[token] = next.bonus - each.prefix.bonus;
      if (extended + next.bonus > threshold && index_of(next.hash) == count) {
        const Endings maxima = {kLogZero, extend_best_path(each, last, token)};
        candidates.push_back({next, extended, {kLogZero, extended}, maxima, i, token, token});
        threshold = std::max(threshold, Floor(ScoreWithoutLookahead(candidates.back(), *fusion_)));
      }
    }
  }
  Prune(candidates, [](const Candidate& each) { return each.last; });
  Keep(candidates, log_probs);
}

void CtcSearch::Keep(const std::vector<Candidate>& best, const float* log_probs) {
  std::vector<Hypothesis> beam;
  beam.reserve(best.size());
  for (const Candidate& each : best) {
    const double best_path = std::max(each.maxima.blank, each.maxima.token);
    beam.push_back({each.prefix, each.acoustic, {}, best_path, each.sums, each.maxima});
    if (each.token == kBlankToken) continue;
    const Tokens& before = beam_[each.parent].tokens;
    beam.back().tokens.reserve(before.size() + 1);
    beam.back().tokens = before;
    beam.back().tokens.push_back({each.token, time_, time_, log_probs[each.token]});
  }
  // Those that add no token can move their parent's tokens, now that the others have copied them.
  for (size_t i = 0; i < best.size(); ++i) {
    if (best[i].token != kBlankToken) continue;
    Tokens& tokens = beam[i].tokens = std::move(beam_[best[i].parent].tokens);
    beam[i].bonus_bounds = std::move(beam_[best[i].parent].bonus_bounds);
    if (best[i].maxima.token > best[i].maxima.blank) {
      Repeat(tokens, log_probs[RecentToken(tokens, 0)]);
    }
  }
  beam_ = std::move(beam);
}

void CtcSearch::StepGreedily(const float* log_probs) {
  Hypothesis& only = beam_[0];
  const int32_t best = std::max_element(log_probs, log_probs + FrameSize()) - log_probs;
  only.acoustic += log_probs[best];
  if (best == kBlankToken) return;
  if (!only.tokens.empty() && best == only.tokens.back().id) {
    Repeat(only.tokens, log_probs[best]);
  } else {
    only.tokens.push_back({best, time_, time_, log_probs[best]});
  }
}

void CtcSearch::Repeat(Tokens& tokens, float log_prob) const {
  if (tokens.empty()) return;
  tokens.back().last_frame = time_;
  tokens.back().log_prob = std::max(tokens.back().log_prob, log_prob);
}

}  // namespace asrkit
