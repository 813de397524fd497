// The frame-synchronous searches, CTC's and the transducer's, which can take frames as they come.
#pragma once

#include "beam.h"
#include "log_probs.h"

namespace asrkit {

struct PredictorState;

struct BeamOptions {
  // The most hypotheses. 1 without a fusion is greedy search: the likeliest symbol each time.
  size_t size;
  // Hypotheses that differ from the best one more frames back than this are dropped. Otherwise a
  // long recording's beam fills with variants of old words, and no word of a stream is ever final.
  // kNoHorizon asks for alternatives, so no hypothesis is dropped for being like a better one.
  int32_t horizon;
};
constexpr int32_t kNoHorizon = INT32_MAX;

class FrameSearch {
 public:
  FrameSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options);
  virtual ~FrameSearch() = default;

  // Consumes more frames, [frames, FrameSize()].
  void Advance(const Matrix& frames);
  // Returns the hypotheses, best first, as if the audio ended here. The search can still go on.
  std::vector<Result> Results() const;
  // Returns the best hypothesis so far, from token `first` on.
  Tokens Best(size_t first) const;
  // Returns how many leading tokens can no longer change.
  size_t settled() const { return settled_.size(); }

 protected:
  // A CTC score, split by whether the alignment ends in a blank or in the last token.
  struct Endings {
    double blank = 0, token = kLogZero;
  };

  // The alignments that go on at one frame: their log sum, and the score and tokens of the best.
  struct Arrival {
    double sum = kLogZero, best_path = kLogZero;
    Tokens tokens = {};
  };

  struct Hypothesis {
    double Score() const { return acoustic + prefix.bonus; }

    Prefix prefix;
    double acoustic;  // The log sum over its alignments.
    Tokens tokens;    // Those that follow `settled_`.
    // The score of the likeliest alignment, which gives the tokens their times. Going by the sum,
    // many unlikely emissions in a pause would outweigh the word after it.
    double best_path = 0;
    Endings sums = {}, maxima = {};        // For CTC only: `acoustic` and `best_path` by ending.
    std::vector<float> bonus_bounds = {};  // For each token, the most that the fusion adds.
    // For TDT only: its alignments by the frame at which they go on, from the present one.
    std::vector<Arrival> arrivals = {};
    std::shared_ptr<PredictorState> predictor = nullptr;
  };

  // Consumes one frame, and leaves `beam_` sorted with the best first.
  virtual void Step(const float* frame) = 0;
  virtual int64_t FrameSize() const = 0;
  bool IsGreedy() const { return options_.size == 1 && fusion_->is_empty(); }
  // Returns the id that is `back` places before the last of `tokens`, going on into `settled_`.
  // Before the first token come blanks.
  int32_t RecentToken(const Tokens& tokens, size_t back) const;
  uint64_t HashOfRecent(const Tokens& tokens, size_t count) const;  // Of the last few ids.
  // Cuts hypotheses down to a beam, with the best first. `context` is Recombine's.
  template <class T, class Context>
  void Prune(std::vector<T>& items, Context context) {
    has_overflowed_ |= items.size() > options_.size;
    if (Recombines()) Recombine(items, *fusion_, context);
    KeepBest(items, options_.size, *fusion_);
  }
  // Returns a score below which Prune drops a hypothesis, if another has this score.
  double Floor(double score) const {
    return Recombines() ? score - fusion_->reach() : kLogZero / 2;
  }

  const std::shared_ptr<const Fusion> fusion_;
  const BeamOptions options_;
  std::vector<Hypothesis> beam_;
  int32_t time_ = 0;

 private:
  // For as long as the beam has had room for every hypothesis, the search is exact.
  bool Recombines() const {
    const bool has_lm = fusion_->has_words() || fusion_->has_token_ngrams();
    return has_overflowed_ && has_lm && options_.horizon != kNoHorizon;
  }
  // Moves tokens older than the horizon to `settled_`, and drops hypotheses that disagree on them.
  void Settle();
  // Returns the settled tokens from `first` on, and then those of a hypothesis.
  Tokens TokensOf(const Hypothesis& hypothesis, size_t first) const;

  Tokens settled_;
  bool has_overflowed_ = false;
};

// Prefix beam search (Hannun et al. 2014). A frame is the log probabilities of the tokens.
class CtcSearch : public FrameSearch {
 public:
  using FrameSearch::FrameSearch;

 private:
  struct Candidate;

  void Step(const float* log_probs) override;
  // Makes the surviving candidates the new beam.
  void Keep(const std::vector<Candidate>& best, const float* log_probs);
  void StepGreedily(const float* log_probs);
  // Extends the last token over the present frame.
  void Repeat(Tokens& tokens, float log_prob) const;
  int64_t FrameSize() const override { return fusion_->vocabulary(); }
};

// A transducer's stateless predictor and its joint: output(tanh(frame + the tokens' rows)).
struct Joint {
  // Returns the log probabilities, [vocabulary]. `recent(0)` must give the last token, `recent(1)`
  // the one before it, and so on.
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

// Beam search that sums over each hypothesis's alignments. A frame is the encoder's output, as the
// joint takes it, and may emit several tokens.
class TransducerSearch : public FrameSearch {
 public:
  TransducerSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options,
                   std::shared_ptr<const Joint> joint, ForbiddenTokens forbidden);

 private:
  void Step(const float* frame) override;
  void StepGreedily(const float* frame);
  std::vector<float> LogProbs(const float* frame, const Tokens& tokens) const;
  int64_t FrameSize() const override { return joint_->dim; }

  const std::shared_ptr<const Joint> joint_;
  const ForbiddenTokens forbidden_;
};

}  // namespace asrkit
