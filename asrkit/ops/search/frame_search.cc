#include "frame_search.h"

namespace asrkit {

FrameSearch::FrameSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options)
    : fusion_(std::move(fusion)), options_(options) {
  if (options.size < 1) throw std::invalid_argument("a beam needs room for a hypothesis");
  beam_.push_back({EmptyPrefix(*fusion_), 0, {}});
}

void FrameSearch::Advance(const Matrix& frames) {
  if (frames.columns != FrameSize()) throw std::invalid_argument("the frames have the wrong size");
  for (int64_t row = 0; row < frames.rows; ++row, ++time_) {
    Step(frames[row]);
    Settle();
  }
}

void FrameSearch::Settle() {
  // In a beam of one, a token is final as soon as it is no longer being repeated.
  const int32_t horizon = options_.size == 1 ? 0 : options_.horizon;
  while (!beam_[0].tokens.empty() && time_ - beam_[0].tokens[0].last_frame > horizon) {
    settled_.push_back(beam_[0].tokens[0]);
    const auto differs = [&](const Hypothesis& each) {
      return each.tokens.empty() || each.tokens[0].id != settled_.back().id;
    };
    beam_.erase(std::remove_if(beam_.begin(), beam_.end(), differs), beam_.end());
    for (Hypothesis& each : beam_) each.tokens.erase(each.tokens.begin());
  }
}

std::vector<Result> FrameSearch::Results() const {
  std::vector<Result> results;
  for (const Hypothesis& each : beam_) {
    results.push_back({TokensOf(each, 0), each.Score() + fusion_->Finish(each.prefix.state)});
  }
  return BestFirst(std::move(results));
}

Tokens FrameSearch::Best(size_t first) const { return TokensOf(beam_[0], first); }

Tokens FrameSearch::TokensOf(const Hypothesis& hypothesis, size_t first) const {
  Tokens tokens(settled_.begin() + std::min(first, settled_.size()), settled_.end());
  for (Token each : hypothesis.tokens) {
    each.last_frame = std::min(each.last_frame, time_ - 1);  // A duration may reach further.
    tokens.push_back(each);
  }
  return tokens;
}

int32_t FrameSearch::RecentToken(const Tokens& tokens, size_t back) const {
  if (back < tokens.size()) return tokens.rbegin()[back].id;
  back -= tokens.size();
  return back < settled_.size() ? settled_.rbegin()[back].id : kBlankToken;
}

uint64_t FrameSearch::HashOfRecent(const Tokens& tokens, size_t count) const {
  uint64_t hash = 1;
  for (size_t back = 0; back < count; ++back) hash = MixBits(hash + RecentToken(tokens, back));
  return hash;
}

}  // namespace asrkit
