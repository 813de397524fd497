// Beam search a token at a time, for an attention decoder. With CTC's frames it is the joint search
// of Watanabe et al. (2017): each prefix is also scored by all the alignments that start with it.
#pragma once

#include "beam.h"

namespace asrkit {

class AttentionSearch {
 public:
  struct Options {
    size_t beam_size, results;  // `results` is the length of the n-best list.
    int64_t max_tokens;
    double ctc_weight;
    // Ranks finished hypotheses by their mean score for each token, the end included. By the sum, a
    // decoder that has no CTC head to hold it to the audio does best to leave a hard passage out.
    bool per_token = false;
  };
  // For each hypothesis of the next step: the row that it extends, and the token that it adds.
  struct Continuation {
    std::vector<int32_t> parents, tokens;
  };

  // `ctc` has log probabilities, [frames, vocabulary]. They are not read if their weight is 0.
  AttentionSearch(std::shared_ptr<const Fusion> fusion, Options options, const Matrix& ctc);

  // Extends the beam, given the decoder's log probabilities [live hypotheses, vocabulary]. There is
  // one hypothesis at first. The result is empty when the search is over.
  Continuation Step(const Matrix& log_probs);
  // Returns the finished hypotheses, best first. Their tokens have no frame numbers.
  std::vector<Result> Results() const;

 private:
  struct Hypothesis {
    Prefix prefix;
    double decoder;  // The sum of the decoder's log probabilities.
    Tokens tokens;
    // [frames + 1] each: the log probability that so many CTC frames spell these tokens, and end in
    // a blank or in the last token.
    std::vector<double> after_blank, after_token;
  };

  // Returns the number by which a hypothesis of so many tokens is ranked among finished ones.
  double Rank(double score, size_t tokens) const;
  // Returns whether the one result is chosen by its sum, with a reward for each token, though its
  // score is the mean. Bonuses can lift a mean above 0, where it would favour the shortest text.
  bool IsRankedBySum() const;
  // Returns the weighted mean of the two scores.
  double Mix(double decoder, double ctc) const;
  const float* CtcOf(int32_t token) const { return &ctc_[token * frames_]; }
  // Computes a new hypothesis's `after_blank` and `after_token`.
  void FillCtc(Hypothesis& child, const std::vector<double>& ready) const;

  const std::shared_ptr<const Fusion> fusion_;
  const Options options_;
  const int64_t frames_;
  std::vector<float> ctc_;  // [vocabulary, frames]
  std::vector<Hypothesis> live_;
  std::vector<Result> finished_;
};

}  // namespace asrkit
