// Greedy and beam search for a token-and-duration transducer.
#pragma once

#include "frame_search.h"
#include "tdt_model.h"

namespace asrkit {

// Where a greedy search stands.
struct GreedyCursor {
  // Takes the likeliest token or blank and the likeliest duration, and adds them to a hypothesis.
  void Step(const TdtScores& scores, int64_t max_tokens_per_frame, Tokens& tokens, double& score);

  int32_t frame = 0, tokens_in_frame = 0;
  std::shared_ptr<PredictorState> predictor = std::make_shared<PredictorState>();
};

// Returns what a greedy TdtSearch would for each utterance, [frames, model.dim()]. They take their
// steps together, so the weights are read once for all.
std::vector<Result> SearchGreedily(const TdtModel& model, const std::vector<Matrix>& utterances,
                                   const ForbiddenTokens& forbidden, int threads);

// A step may skip frames, so a hypothesis holds the probability with which its alignments arrive at
// each of the next few. The beam is thus one of distinct token sequences, each scored by the sum
// over its alignments. A frame is the encoder's output, as the joint takes it.
class TdtSearch : public FrameSearch {
 public:
  TdtSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options,
            std::shared_ptr<const TdtModel> model, ForbiddenTokens forbidden);

 private:
  struct Departure;
  struct Extension;
  using ScoresByHash = std::unordered_map<uint64_t, TdtScores>;

  void Step(const float* frame) override;
  void StepGreedily(const float* frame);
  // Takes what has arrived at this frame out of each hypothesis, and scores the steps from there.
  std::vector<Departure> Depart(const float* frame, ScoresByHash& known);
  // Returns the best hypotheses that are one token longer than these, and not yet in the beam.
  std::vector<Extension> NewExtensions(const std::vector<Departure>& departures);
  // Adds to a hypothesis the alignments that leave `from` with this token or blank.
  void Arrive(Hypothesis& to, const Departure& from, int32_t token) const;
  int64_t FrameSize() const override { return model_->dim(); }

  const std::shared_ptr<const TdtModel> model_;
  const ForbiddenTokens forbidden_;
  GreedyCursor greedy_;
};

}  // namespace asrkit
