#include "attention_search.h"

namespace asrkit {
namespace {

constexpr double kNarrowing = 10;     // Nats, off the fusion's margin.
constexpr double kTokenReward = 0.2;  // Nats: about what Whisper pays for a token of clear speech.

struct Extension {
  double Score() const { return score; }

  double score;
  Prefix prefix;
  int32_t parent;
  Token token;
};

// Returns the CTC score of a prefix plus one token: the log sum over frames t of ready[t], the
// score of the prefix before t, and of emitting the token at t.
double PrefixScore(const std::vector<double>& ready, const float* log_probs, int64_t frames) {
  double top = kLogZero, sum = 0;
  for (int64_t t = 0; t < frames; ++t) top = std::max(top, ready[t] + log_probs[t]);
  for (int64_t t = 0; t < frames; ++t) {
    if (const double gap = ready[t] + log_probs[t] - top; gap > -30) sum += std::exp(gap);
  }
  return frames > 0 ? top + std::log(sum) : kLogZero;
}

// Returns the score below which a step's candidates, ends too, are out of the beam.
double Cutoff(const std::vector<Extension>& kept, const std::vector<Result>& ends,
              const AttentionSearch::Options& options, const Fusion& fusion) {
  double best = kLogZero;
  for (const Extension& each : kept) best = std::max(best, ScoreWithoutLookahead(each, fusion));
  for (const Result& each : ends) best = std::max(best, each.score);
  // Each hypothesis costs a row of the decoder, so only an n-best list keeps the hopeless ones.
  return best - fusion.margin() + (options.results == 1 ? kNarrowing : 0);
}

}  // namespace

AttentionSearch::AttentionSearch(std::shared_ptr<const Fusion> fusion, Options options,
                                 const Matrix& ctc)
    : fusion_(std::move(fusion)),
      options_(options),
      frames_(options.ctc_weight > 0 ? ctc.rows : 0) {
  if (options.beam_size < 1 || options.results < 1 || ctc.columns != fusion_->vocabulary()) {
    throw std::invalid_argument("the beam is empty, or the frames have the wrong size");
  }
  for (int32_t token = 0; token < ctc.columns; ++token) {
    for (int64_t t = 0; t < frames_; ++t) ctc_.push_back(ctc[t][token]);
  }
  std::vector<double> blanks = {0};
  for (int64_t t = 0; t < frames_; ++t) blanks.push_back(blanks[t] + ctc[t][kBlankToken]);
  live_.push_back({EmptyPrefix(*fusion_), 0, {}, blanks, std::vector(frames_ + 1, kLogZero)});
}

double AttentionSearch::Mix(double decoder, double ctc) const {
  if (options_.ctc_weight == 0) return decoder;
  return ctc < kLogZero / 2 ? kLogZero : decoder + options_.ctc_weight * (ctc - decoder);
}

double AttentionSearch::Rank(double score, size_t tokens) const {
  if (IsRankedBySum()) return score + kTokenReward * (tokens + 1);
  return options_.per_token ? score / (tokens + 1) : score;
}

bool AttentionSearch::IsRankedBySum() const {
  return options_.per_token && options_.results == 1 && !fusion_->is_empty();
}

std::vector<Result> AttentionSearch::Results() const {
  std::vector<Result> results = finished_;
  for (Result& each : results) {
    if (IsRankedBySum()) each.score = each.score / (each.tokens.size() + 1) - kTokenReward;
  }
  return results;
}

AttentionSearch::Continuation AttentionSearch::Step(const Matrix& log_probs) {
  if (log_probs.rows != int64_t(live_.size()) || log_probs.columns != fusion_->vocabulary()) {
    throw std::invalid_argument("there must be a row of log probabilities for each hypothesis");
  }
  std::vector<std::vector<double>> any_ending(live_.size());
  // A token can be repeated only after a blank.
  const auto ready = [&](int32_t row, int32_t token) -> const std::vector<double>& {
    const Tokens& tokens = live_[row].tokens;
    return !tokens.empty() && tokens.back().id == token ? live_[row].after_blank : any_ending[row];
  };
  std::vector<Extension> extensions;
  std::vector<Result> ends;
  for (int32_t row = 0; row < log_probs.rows; ++row) {
    const Hypothesis& each = live_[row];
    for (int64_t t = 0; t <= frames_; ++t) {
      any_ending[row].push_back(LogSum(each.after_blank[t], each.after_token[t]));
    }
    const double ended = Mix(each.decoder + log_probs[row][kBlankToken], any_ending[row].back());
    const double bonus = each.prefix.bonus + fusion_->Finish(each.prefix.state);
    ends.push_back({each.tokens, ended + bonus});
    if (int64_t(each.tokens.size()) >= options_.max_tokens) continue;
    for (const int32_t token : LikelyTokens(log_probs[row], *fusion_, 2 * options_.beam_size)) {
      const Prefix prefix = each.prefix.Then(token, *fusion_);
      const double ctc = frames_ ? PrefixScore(ready(row, token), CtcOf(token), frames_) : kLogZero;
      const float log_prob = log_probs[row][token];
      extensions.push_back(
          {Mix(each.decoder + log_prob, ctc) + prefix.bonus, prefix, row, {token, 0, 0, log_prob}});
    }
  }
  KeepBest(extensions, options_.beam_size, *fusion_);
  const double cutoff =
      options_.per_token ? Cutoff(extensions, ends, options_, *fusion_) : kLogZero;
  // The mean forgives a long text an unlikely end, so the end must earn a place in the beam.
  const bool is_full = options_.per_token && extensions.size() == options_.beam_size;
  const double least =
      is_full ? std::max(cutoff, ScoreWithoutLookahead(extensions.back(), *fusion_)) : cutoff;
  for (Result& each : ends) {
    if (options_.per_token && each.score < least) continue;
    each.score = Rank(each.score, each.tokens.size());
    finished_.push_back(std::move(each));
  }
  finished_ = BestFirst(std::move(finished_));
  finished_.resize(std::min(finished_.size(), options_.results));

  // Only a fusion can raise a score, so without one a prefix that has fallen behind stays there.
  // A mean could rise, but what raises it most is a loop.
  const double slack = fusion_->is_empty() || options_.per_token ? 0 : fusion_->margin();
  const double threshold = finished_.size() < options_.results ? kLogZero : finished_.back().score;
  std::vector<Hypothesis> live;
  Continuation next;
  for (const auto& [score, prefix, row, token] : extensions) {
    const double rank = Rank(score + slack, live_[row].tokens.size() + 1);
    if (!(rank > threshold && score > std::max(cutoff, kLogZero / 2))) break;
    live.push_back({prefix, live_[row].decoder + token.log_prob, live_[row].tokens, {}, {}});
    live.back().tokens.push_back(token);
    FillCtc(live.back(), ready(row, token.id));
    next.parents.push_back(row), next.tokens.push_back(token.id);
  }
  live_ = std::move(live);
  return next;
}

void AttentionSearch::FillCtc(Hypothesis& child, const std::vector<double>& ready) const {
  std::vector<double>&blank = child.after_blank, &token = child.after_token;
  blank.assign(frames_ + 1, kLogZero), token.assign(frames_ + 1, kLogZero);
  for (int64_t t = 0; t < frames_; ++t) {
    token[t + 1] = LogSum(token[t], ready[t]) + CtcOf(child.tokens.back().id)[t];
    blank[t + 1] = LogSum(blank[t], token[t]) + CtcOf(kBlankToken)[t];
  }
}

}  // namespace asrkit
