// Forced alignment: the likeliest frames for known tokens, or nothing if the frames are too few.
#pragma once

#include <optional>

#include "frame_search.h"
#include "tdt_model.h"

namespace asrkit {

// Throws unless each id is a token of the vocabulary, and not the blank.
void CheckIds(const std::vector<int32_t>& ids, int64_t vocabulary);

// Returns the Viterbi alignment of `ids` to `log_probs` [frames, vocabulary].
std::optional<Result> AlignCtc(const Matrix& log_probs, const std::vector<int32_t>& ids);

// Returns the best alignment of `ids` to `frames` [frames, joint.dim]. Each frame tries only a band
// of the transcript, around the best position so far.
std::optional<Result> AlignTransducer(const Joint& joint, const Matrix& frames,
                                      const std::vector<int32_t>& ids);

// The same for a token-and-duration transducer, where a token lasts for its duration.
std::optional<Result> AlignTdt(const TdtModel& model, const Matrix& frames,
                               const std::vector<int32_t>& ids);

}  // namespace asrkit
