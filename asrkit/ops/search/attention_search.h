// Beam search a token at a time, for an attention decoder. With CTC's frames it is the joint search
// of Watanabe et al. (2017): each prefix is also scored by all the alignments that start with it.
#pragma once

#include "beam.h"

namespace asrkit {

class AttentionSearch {
 public:
  struct Options {
    size_t beam_size, results;
    int64_t max_tokens;
    double ctc_weight;
  };
  struct Continuation {
    std::vector<int32_t> parents, tokens;
  };

  // `ctc` has log probabilities by frame. It is not read if its weight is 0.
  AttentionSearch(std::shared_ptr<const Fusion> fusion, Options options, const Matrix& ctc);

  // Takes the decoder's log probabilities for each live hypothesis; there is one at first. Gives
  // each new one's row in that matrix and its token, or none when the search is over.
  Continuation Step(const Matrix& log_probs);
  // The tokens have no frames.
  std::vector<Result> Results() const { return finished_; }

 private:
  struct Hypothesis {
    Prefix prefix;
    double decoder;
    Tokens tokens;
    // By the number of frames read: log sums over the alignments that spell it, and end so.
    std::vector<double> after_blank, after_token;
  };

  double Mix(double decoder, double ctc) const;
  const float* CtcOf(int32_t token) const { return &ctc_[token * frames_]; }
  void FillCtc(Hypothesis& child, const std::vector<double>& ready) const;

  const std::shared_ptr<const Fusion> fusion_;
  const Options options_;
  const int64_t frames_;
  std::vector<float> ctc_;  // [vocabulary, frames]
  std::vector<Hypothesis> live_;
  std::vector<Result> finished_;
};

}  // namespace asrkit
