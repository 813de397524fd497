#include <map>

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
  std::map<std::vector<int32_t>, std::vector<float>> known;  // A cache, by the last few tokens.
  const auto log_probs_after = [&](const Tokens& tokens) -> const std::vector<float>& {
    std::vector<int32_t> context(joint_->context);
    for (size_t back = 0; back < context.size(); ++back) context[back] = RecentToken(tokens, back);
    std::vector<float>& log_probs = known[context];
    if (log_probs.empty()) log_probs = LogProbs(frame, tokens);
    return log_probs;
  };

  // `open` may still emit in this frame. A blank moves a hypothesis from there to `beam_`.
  std::vector<Hypothesis> open = std::move(beam_);
  beam_.clear();
  std::unordered_map<uint64_t, size_t> index_by_hash;
  for (int64_t emitted = 0; !open.empty(); ++emitted) {
    for (const Hypothesis& each : open) {
      const float blank = log_probs_after(each.tokens)[kBlankToken];
      const auto [place, is_new] = index_by_hash.emplace(each.prefix.hash, beam_.size());
      if (is_new) beam_.push_back({each.prefix, kLogZero, {}});
      Hypothesis& same = beam_[place->second];
      if (is_new || each.best_path + blank > same.best_path) {
        same.tokens = each.tokens;
        same.best_path = each.best_path + blank;
      }
      same.acoustic = LogSum(same.acoustic, each.acoustic + blank);
    }
    if (emitted == joint_->max_tokens_per_frame) break;

    std::vector<double> scores;
    for (const Hypothesis& each : beam_) scores.push_back(ScoreWithoutLookahead(each, *fusion_));
    std::sort(scores.rbegin(), scores.rend());
    const double threshold = scores.size() < options_.size ? kLogZero : scores[options_.size - 1];
    std::vector<Extension> extensions;
    for (size_t i = 0; i < open.size(); ++i) {
      const std::vector<float>& log_probs = log_probs_after(open[i].tokens);
      for (const int32_t token : LikelyTokens(log_probs.data(), *fusion_, options_.size)) {
        const Extension next = {open[i].prefix.Then(token, *fusion_),
                                open[i].acoustic + log_probs[token],
                                open[i].best_path + log_probs[token],
                                i,
                                {token, time_, time_, log_probs[token]}};
        if (next.Score() > threshold || index_by_hash.count(next.prefix.hash))
          extensions.push_back(next);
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
  KeepBest(beam_, options_.size, *fusion_);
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
