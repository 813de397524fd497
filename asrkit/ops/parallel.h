// Threads for the kernels. The C API does not lend TensorFlow's own.
#pragma once

#include <cstdint>
#include <functional>

namespace asrkit {

// Calls `work` for 0 to count - 1, on up to `threads` threads where `cost`, a rough count of
// operations, pays for them.
void ParallelFor(int64_t count, int64_t cost, int threads,
                 const std::function<void(int64_t)>& work);

// Calls `work(begin, end)` on spans that make up 0 to count - 1.
void ParallelSpans(int64_t count, int64_t cost, int threads,
                   const std::function<void(int64_t, int64_t)>& work);

// The same, where each span adds to `size` floats of its own, whose sums go to `total`. The spans
// do not depend on the number of threads, so neither does the rounding.
void ParallelSum(int64_t count, int64_t cost, int threads, float* total, int64_t size,
                 const std::function<void(int64_t, int64_t, float*)>& work);

}  // namespace asrkit
