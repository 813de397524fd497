// A thread pool for the kernels, since the C API gives no access to TensorFlow's.
#pragma once

#include <cstdint>
#include <functional>

namespace asrkit {

// Calls `work(i)` for i from 0 to count - 1, on up to `threads` threads. `cost` is a rough count of
// all the operations: a cheap job gets fewer threads.
void ParallelFor(int64_t count, int64_t cost, int threads,
                 const std::function<void(int64_t)>& work);

// Calls `work(begin, end)` in parallel, on spans that together cover 0 to count - 1.
void ParallelSpans(int64_t count, int64_t cost, int threads,
                   const std::function<void(int64_t, int64_t)>& work);

// Calls `work(begin, end, sums)` likewise, where each span adds to `size` floats of its own. Their
// sum over the spans is written to `total`. The spans do not depend on the number of threads, so
// neither does the rounding.
void ParallelSum(int64_t count, int64_t cost, int threads, float* total, int64_t size,
                 const std::function<void(int64_t, int64_t, float*)>& work);

}  // namespace asrkit
