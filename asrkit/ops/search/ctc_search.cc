#include "frame_search.h"

namespace asrkit {

struct CtcSearch::Candidate {
  double Score() const { return acoustic + prefix.bonus; }

  Prefix prefix;
  double acoustic;
  Endings sums, peaks;
  // The likelier way to reach it, which gives the tokens their times: a hypothesis of the last
  // frame, and the token that it adds or else the blank.
  size_t parent;
  int32_t token;
};

void CtcSearch::Step(const float* log_probs) {
  if (IsGreedy()) return StepGreedily(log_probs);
  const size_t count = beam_.size();
  // A hash table of the beam. `count` marks a free slot.
  std::vector<size_t> slots(size_t{4} << std::ilogb(2 * count), count);
  const auto place_of = [&](uint64_t hash) -> size_t& {
    for (size_t slot = hash;; ++slot) {
      size_t& place = slots[slot & (slots.size() - 1)];
      if (place == count || beam_[place].prefix.hash == hash) return place;
    }
  };
  for (size_t i = 0; i < count; ++i) place_of(beam_[i].prefix.hash) = i;
  const auto reach = [&](const Hypothesis& from, int32_t last, int32_t token) {
    return (token == last ? from.sums.blank : from.acoustic) + log_probs[token];
  };
  const auto reach_peak = [&](const Hypothesis& from, int32_t last, int32_t token) {
    return (token == last ? from.peaks.blank : from.likeliest) + log_probs[token];
  };

  const std::vector<int32_t> tokens = LikelyTokens(log_probs, *fusion_, options_.size);
  std::vector<Candidate> candidates;
  candidates.reserve(4 * count);
  double least = count == options_.size ? -kLogZero : kLogZero / 2;
  for (size_t i = 0; i < count; ++i) {
    const Hypothesis& each = beam_[i];
    const int32_t last = Recent(each.tokens, 0);
    const double blank = each.acoustic + log_probs[kBlankToken];
    const double repeat = each.sums.token + log_probs[last];
    const Endings peaks = {each.likeliest + log_probs[kBlankToken],
                           each.peaks.token + log_probs[last]};
    Candidate same = {each.prefix, LogSum(blank, repeat), {blank, repeat}, peaks, i, kBlankToken};
    if (const size_t parent = place_of(each.prefix.parent_hash);
        parent < count && std::count(tokens.begin(), tokens.end(), last)) {
      const int32_t before = Recent(beam_[parent].tokens, 0);
      const double reached = reach(beam_[parent], before, last);
      const double peak = reach_peak(beam_[parent], before, last);
      if (peak > std::max(peaks.blank, peaks.token)) same.parent = parent, same.token = last;
      same.peaks.token = std::max(peaks.token, peak);
      same.sums.token = LogSum(repeat, reached);
      same.acoustic = LogSum(same.acoustic, reached);
    }
    least = std::min(least, FirmScore(same, *fusion_));
    candidates.push_back(same);
  }
  for (size_t i = 0; i < count; ++i) {
    Hypothesis& each = beam_[i];
    const int32_t last = Recent(each.tokens, 0);
    if (each.gains.empty()) each.gains = fusion_->MostGains(each.prefix.state);
    float* const gains = each.gains.data();
    const double needed = least - each.Score();
    for (const int32_t token : tokens) {
      if (log_probs[token] + gains[token] < needed) continue;
      const Prefix next = each.prefix.Then(token, *fusion_);
      const double reached = reach(each, last, token);
      gains[token] = next.bonus - each.prefix.bonus;
      if (reached + next.bonus > least && place_of(next.hash) == count) {
        const Endings peaks = {kLogZero, reach_peak(each, last, token)};
        candidates.push_back({next, reached, {kLogZero, reached}, peaks, i, token});
      }
    }
  }
  KeepBest(candidates, options_.size, *fusion_);
  Keep(candidates, log_probs);
}

void CtcSearch::Keep(const std::vector<Candidate>& best, const float* log_probs) {
  std::vector<Hypothesis> beam;
  beam.reserve(best.size());
  for (const Candidate& each : best) {
    const double likeliest = std::max(each.peaks.blank, each.peaks.token);
    beam.push_back({each.prefix, each.acoustic, {}, likeliest, each.sums, each.peaks});
    if (each.token == kBlankToken) continue;
    const Tokens& before = beam_[each.parent].tokens;
    beam.back().tokens.reserve(before.size() + 1);
    beam.back().tokens = before;
    beam.back().tokens.push_back({each.token, time_, time_, log_probs[each.token]});
  }
  // Only now can those that add no token take what is theirs.
  for (size_t i = 0; i < best.size(); ++i) {
    if (best[i].token != kBlankToken) continue;
    Tokens& tokens = beam[i].tokens = std::move(beam_[best[i].parent].tokens);
    beam[i].gains = std::move(beam_[best[i].parent].gains);
    if (best[i].peaks.token > best[i].peaks.blank) Repeat(tokens, log_probs[Recent(tokens, 0)]);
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
