#include "frame_search.h"

namespace asrkit {
namespace {

struct Candidate {
  double Score() const { return LogSum(after_blank, after_token) + prefix.bonus; }

  Prefix prefix;
  double after_blank, after_token;
  // The likelier way to reach it, which gives the tokens their times: a hypothesis of the last
  // frame, and the token that it adds or else the blank.
  size_t parent;
  int32_t token;
};

}  // namespace

void CtcSearch::Step(const float* log_probs) {
  if (IsGreedy()) return StepGreedily(log_probs);
  std::vector<Candidate> candidates;
  std::unordered_map<uint64_t, size_t> places;
  double worst = -kLogZero;
  for (size_t i = 0; i < beam_.size(); ++i) {
    const Hypothesis& each = beam_[i];
    candidates.push_back({each.prefix, each.Acoustic() + log_probs[kBlankToken],
                          each.after_token + log_probs[Recent(each.tokens, 0)], i, kBlankToken});
    places[each.prefix.hash] = i;
    worst = std::min(worst, FirmScore(candidates[i], *fusion_));
  }
  const double least = beam_.size() == options_.size ? worst : kLogZero / 2;

  const std::vector<int32_t> tokens = LikelyTokens(log_probs, *fusion_, options_.size);
  for (size_t i = 0; i < beam_.size(); ++i) {
    const Hypothesis& each = beam_[i];
    const double acoustic = each.Acoustic();
    const int32_t last = Recent(each.tokens, 0);
    for (const int32_t token : tokens) {
      const double reached = (token == last ? each.after_blank : acoustic) + log_probs[token];
      if (const auto place = places.find(each.prefix.HashWith(token)); place != places.end()) {
        Candidate& same = candidates[place->second];
        if (reached > LogSum(same.after_blank, same.after_token))
          same.parent = i, same.token = token;
        same.after_token = LogSum(same.after_token, reached);
      } else if (const Prefix next = each.prefix.Then(token, *fusion_);
                 reached + next.bonus > least) {
        candidates.push_back({next, kLogZero, reached, i, token});
      }
    }
  }

  KeepBest(candidates, options_.size, *fusion_);
  std::vector<Hypothesis> beam;
  for (const Candidate& each : candidates) {
    Tokens spelled = beam_[each.parent].tokens;
    if (each.token != kBlankToken) {
      spelled.push_back({each.token, time_, time_, log_probs[each.token]});
    } else if (each.after_token > each.after_blank) {
      Repeat(spelled, log_probs[Recent(spelled, 0)]);
    }
    beam.push_back({each.prefix, each.after_blank, each.after_token, std::move(spelled)});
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
