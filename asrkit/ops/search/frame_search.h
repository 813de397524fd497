// The searches that go through the frames in order, and so can take them as they come.
#pragma once

#include "beam.h"

namespace asrkit {

struct BeamOptions {
  // 1 without a fusion is greedy search: the likeliest symbol each time.
  size_t size;
  // Hypotheses that differ from the best one more frames back than this are dropped. Otherwise the
  // beam of a long recording fills with old doubts, and no word of a stream is ever final.
  int32_t horizon;
};

class FrameSearch {
 public:
  FrameSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options);
  virtual ~FrameSearch() = default;

  void Advance(const Matrix& frames);
  // As if the audio ended here. The search can go on afterwards.
  std::vector<Result> Results() const;
  // The best hypothesis from token `first` on, and how many of all its tokens can no longer change.
  Tokens Best(size_t first) const;
  size_t settled() const { return settled_.size(); }

 protected:
  struct Endings {
    double blank = 0, token = kLogZero;
  };

  struct Hypothesis {
    double Score() const { return acoustic + prefix.bonus; }

    Prefix prefix;
    double acoustic;  // The log sum over its alignments.
    Tokens tokens;    // Those that follow `settled_`.
    // The score of the likeliest alignment, which gives the tokens their times. By the sum, many
    // faint chances in a pause would outweigh the word after it.
    double likeliest = 0;
    // CTC keeps both for each ending, and the most that the fusion adds for each token.
    Endings sums = {}, peaks = {};
    std::vector<float> gains = {};
  };

  // Replaces `beam_`, best first.
  virtual void Step(const float* frame) = 0;
  virtual int64_t FrameSize() const = 0;
  bool IsGreedy() const { return options_.size == 1 && fusion_->is_empty(); }
  // The id that is `back` places before the last of `tokens`. Before the first come blanks.
  int32_t Recent(const Tokens& tokens, size_t back) const;

  const std::shared_ptr<const Fusion> fusion_;
  const BeamOptions options_;
  std::vector<Hypothesis> beam_;
  int32_t time_ = 0;

 private:
  void Settle();

  Tokens settled_;
};

// Prefix beam search (Hannun et al. 2014). A frame is the log probabilities of the tokens.
class CtcSearch : public FrameSearch {
 public:
  using FrameSearch::FrameSearch;

 private:
  struct Candidate;

  void Step(const float* log_probs) override;
  void Keep(const std::vector<Candidate>& best, const float* log_probs);
  void StepGreedily(const float* log_probs);
  void Repeat(Tokens& tokens, float log_prob) const;
  int64_t FrameSize() const override { return fusion_->vocabulary(); }
};

// A transducer's stateless predictor and its joint: output(tanh(frame + the tokens' rows)).
struct Joint {
  // `recent(0)` is the last token, `recent(1)` the one before it.
  template <class Recent>
  std::vector<float> LogProbs(const float* frame, Recent recent) const {
    std::vector<float> sum(frame, frame + dim);
    for (int64_t back = 0; back < context; ++back) {
      const float* row = &predictions[((context - 1 - back) * vocabulary + recent(back)) * dim];
      for (int64_t i = 0; i < dim; ++i) sum[i] += row[i];
    }
    return Output(sum.data());
  }
  std::vector<float> Output(float* sum) const;

  int64_t context, vocabulary, dim, max_tokens_per_frame;
  std::vector<float> predictions;  // [context, vocabulary, dim], for the oldest token first.
  std::vector<float> kernel;       // [vocabulary, dim]
  std::vector<float> bias;         // [vocabulary]
};

// Sums over the alignments of each hypothesis, which may have several tokens in a frame.
class TransducerSearch : public FrameSearch {
 public:
  TransducerSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options,
                   std::shared_ptr<const Joint> joint);

 private:
  void Step(const float* frame) override;
  void StepGreedily(const float* frame);
  std::vector<float> LogProbs(const float* frame, const Tokens& tokens) const;
  int64_t FrameSize() const override { return joint_->dim; }

  const std::shared_ptr<const Joint> joint_;
};

}  // namespace asrkit
