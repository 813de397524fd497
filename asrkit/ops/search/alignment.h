// The likeliest frames for known tokens. There are none if the frames are too few.
#pragma once

#include <optional>

#include "frame_search.h"

namespace asrkit {

std::optional<Result> AlignCtc(const Matrix& log_probs, const std::vector<int32_t>& ids);

// Each frame tries only the places in the transcript that are near the best one so far.
std::optional<Result> AlignTransducer(const Joint& joint, const Matrix& frames,
                                      const std::vector<int32_t>& ids);

}  // namespace asrkit
