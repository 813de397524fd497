#include <unordered_set>

#include "../simd.h"
#include "frame_search.h"

namespace asrkit {
namespace {

// Applies tanh to `hidden` [dim] in place, and writes the joint's `logits` [vocabulary].
ASRKIT_VECTORIZED void Project(const Joint& joint, float* hidden, float* logits) {
  const int64_t dim = joint.dim, vocabulary = joint.vocabulary;
#pragma omp simd
  for (int64_t i = 0; i < dim; ++i) {
    hidden[i] = 1 - 2 / (1 + Exp(hidden[i] < 20 ? 2 * hidden[i] : 40));  // tanh
  }
  for (int64_t token = 0; token < vocabulary; ++token) {
    const float* row = &joint.kernel[token * dim];
    float logit = joint.bias[token];
#pragma omp simd reduction(+ : logit)
    for (int64_t i = 0; i < dim; ++i) logit += hidden[i] * row[i];
    logits[token] = logit;
  }
}

struct Extension {
  double Score() const { return acoustic + prefix.bonus; }

  Prefix prefix;
  double acoustic, best_path;
  size_t parent;
  Token token;
};

}  // namespace

std::vector<float> Joint::Output(float* sum) const {
  std::vector<float> log_probs(vocabulary);
  Project(*this, sum, log_probs.data());
  LogSoftmax(log_probs.data(), vocabulary);
  return log_probs;
}

TransducerSearch::TransducerSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options,
                                   std::shared_ptr<const Joint> joint, ForbiddenTokens forbidden)
    : FrameSearch(std::move(fusion), options),
      joint_(std::move(joint)),
      forbidden_(std::move(forbidden)) {
  if (joint_->vocabulary != fusion_->vocabulary()) {
    throw std::invalid_argument("the joint and the fusion have different vocabularies");
  }
}

std::vector<float> TransducerSearch::LogProbs(const float* frame, const Tokens& tokens) const {
  std::vector<float> log_probs =
      joint_->LogProbs(frame, [&](size_t back) { return RecentToken(tokens, back); });
  forbidden_.Apply(log_probs.data());
  return log_probs;
}

void TransducerSearch::Step(const float* frame) {
  if (IsGreedy()) return StepGreedily(frame);
  struct Outputs {
    std::vector<float> log_probs;
    std::vector<int32_t> likely;
  };
  std::unordered_map<uint64_t, Outputs> known;  // A cache, by the last few tokens.
  const auto outputs_after = [&](const Tokens& tokens) -> const Outputs& {
    const auto [place, is_new] = known.try_emplace(HashOfRecent(tokens, joint_->context));
    auto& [log_probs, likely] = place->second;
    if (is_new) {
      log_probs = LogProbs(frame, tokens);
      likely = LikelyTokens(log_probs.data(), *fusion_, options_.size);
    }
    return place->second;
  };

  // `open` may still emit in this frame. A blank moves a hypothesis from there to `beam_`.
  std::vector<Hypothesis> open = std::move(beam_);
  beam_.clear();
  std::unordered_map<uint64_t, size_t> index_by_hash;
  for (int64_t emitted = 0; !open.empty(); ++emitted) {
    for (Hypothesis& each : open) {
      const float blank = outputs_after(each.tokens).log_probs[kBlankToken];
      const auto [place, is_new] = index_by_hash.emplace(each.prefix.hash, beam_.size());
      if (is_new) beam_.push_back({each.prefix, kLogZero, {}});
      Hypothesis& same = beam_[place->second];
      if (is_new) same.bonus_bounds = std::move(each.bonus_bounds);
      if (is_new || each.best_path + blank > same.best_path) {
        same.tokens = each.tokens;
        same.best_path = each.best_path + blank;
      }
      same.acoustic = LogSum(same.acoustic, each.acoustic + blank);
    }
    if (emitted == joint_->max_tokens_per_frame) break;

    std::vector<double> scores;
    std::unordered_set<uint64_t> parents;
    for (const Hypothesis& each : beam_) {
      scores.push_back(ScoreWithoutLookahead(each, *fusion_));
      parents.insert(each.prefix.parent_hash);
    }
    std::sort(scores.rbegin(), scores.rend());
    double threshold = scores.size() < options_.size ? kLogZero : scores[options_.size - 1];
    threshold = std::max(threshold, Floor(scores[0]));
    std::vector<Extension> extensions;
    for (size_t i = 0; i < open.size(); ++i) {
      const Hypothesis& each = open[i];
      const auto& [log_probs, likely] = outputs_after(each.tokens);
      std::vector<float>& bonus_bounds = beam_[index_by_hash[each.prefix.hash]].bonus_bounds;
      if (bonus_bounds.empty()) bonus_bounds = fusion_->BonusBounds(each.prefix.state);
      const bool is_parent = parents.count(each.prefix.hash);
      for (const int32_t token : likely) {
        const bool is_in_beam = is_parent && index_by_hash.count(each.prefix.HashWith(token));
        const float log_prob = log_probs[token];
        if (!is_in_beam && each.Score() + log_prob + bonus_bounds[token] < threshold) continue;
        const Extension next = {each.prefix.Then(token, *fusion_),
                                each.acoustic + log_prob,
                                each.best_path + log_prob,
                                i,
                                {token, time_, time_, log_prob}};
        bonus_bounds[token] = next.prefix.bonus - each.prefix.bonus;
        if (is_in_beam || next.Score() > threshold) extensions.push_back(next);
      }
    }
    KeepBest(extensions, options_.size, *fusion_);
    std::vector<Hypothesis> longer;
    for (const Extension& each : extensions) {
      longer.push_back({each.prefix, each.acoustic, open[each.parent].tokens, each.best_path});
      longer.back().tokens.push_back(each.token);
    }
    open = std::move(longer);
  }
  Prune(beam_, [&](const Hypothesis& each) { return HashOfRecent(each.tokens, joint_->context); });
}

void TransducerSearch::StepGreedily(const float* frame) {
  Hypothesis& only = beam_[0];
  for (int64_t emitted = 0; emitted < joint_->max_tokens_per_frame; ++emitted) {
    const std::vector<float> log_probs = LogProbs(frame, only.tokens);
    const int32_t best = std::max_element(log_probs.begin(), log_probs.end()) - log_probs.begin();
    only.acoustic += log_probs[best];
    if (best == kBlankToken) return;
    only.tokens.push_back({best, time_, time_, log_probs[best]});
  }
}

}  // namespace asrkit
