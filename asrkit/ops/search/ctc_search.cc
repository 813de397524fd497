#include "frame_search.h"

namespace asrkit {

struct CtcSearch::Candidate {
  double Score() const { return LogSum(after_blank, after_token) + prefix.bonus; }

  Prefix prefix;
  double after_blank, after_token;
  // The likelier way to reach it, which gives the tokens their times: a hypothesis of the last
  // frame, and the token that it adds or else the blank.
  size_t parent;
  int32_t token;
};

void CtcSearch::Step(const float* log_probs) {
  if (IsGreedy()) return StepGreedily(log_probs);
  const size_t count = beam_.size();
  std::vector<Candidate> candidates;
  std::vector<double> acoustic(count);
  std::vector<std::pair<uint64_t, size_t>> places(count);
  candidates.reserve(4 * count);
  double worst = -kLogZero;
  for (size_t i = 0; i < count; ++i) {
    const Hypothesis& each = beam_[i];
    acoustic[i] = each.Acoustic();
    candidates.push_back({each.prefix, acoustic[i] + log_probs[kBlankToken],
                          each.after_token + log_probs[Recent(each.tokens, 0)], i, kBlankToken});
    places[i] = {each.prefix.hash, i};
    worst = std::min(worst, FirmScore(candidates[i], *fusion_));
  }
  const double least = count == options_.size ? worst : kLogZero / 2;
  std::sort(places.begin(), places.end());
  const auto place_of = [&](uint64_t hash) {
    const auto found = std::lower_bound(places.begin(), places.end(), std::pair(hash, size_t{0}));
    return found != places.end() && found->first == hash ? found->second : count;
  };
  const auto reach = [&](size_t i, int32_t last, int32_t token) {
    return (token == last ? beam_[i].after_blank : acoustic[i]) + log_probs[token];
  };

  const std::vector<int32_t> tokens = LikelyTokens(log_probs, *fusion_, options_.size);
  for (size_t i = 0; i < count; ++i) {
    Hypothesis& each = beam_[i];
    const int32_t last = Recent(each.tokens, 0);
    if (const size_t parent = place_of(each.prefix.parent_hash);
        parent < count && std::count(tokens.begin(), tokens.end(), last)) {
      Candidate& same = candidates[i];
      const double reached = reach(parent, Recent(beam_[parent].tokens, 0), last);
      if (reached > LogSum(same.after_blank, same.after_token))
        same.parent = parent, same.token = last;
      same.after_token = LogSum(same.after_token, reached);
    }
    each.gains.resize(fusion_->vocabulary(), NAN);
    for (const int32_t token : tokens) {
      if (std::isnan(each.gains[token])) {
        Fusion::State state = each.prefix.state;
        each.gains[token] = fusion_->Extend(state, token);
      }
      const double reached = reach(i, last, token);
      if (reached + (each.prefix.bonus + each.gains[token]) > least &&
          place_of(each.prefix.HashWith(token)) == count) {
        candidates.push_back({each.prefix.Then(token, *fusion_), kLogZero, reached, i, token});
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
    beam.push_back({each.prefix, each.after_blank, each.after_token, {}});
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
    if (best[i].after_token > best[i].after_blank) Repeat(tokens, log_probs[Recent(tokens, 0)]);
  }
  beam_ = std::move(beam);
}

void CtcSearch::StepGreedily(const float* log_probs) {
  Hypothesis& only = beam_[0];
  const int32_t best = std::max_element(log_probs, log_probs + FrameSize()) - log_probs;
  only.after_blank += log_probs[best];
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
