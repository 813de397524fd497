#include "parallel.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace asrkit {
namespace {

constexpr int64_t kCostPerThread = 1 << 17;

// One call of ParallelFor. Each thread starts on its own slice of the indices, and then helps with
// the others'. So from one kernel to the next a thread tends to get the same rows, which are still
// in its cache.
class Job {
 public:
  Job(int64_t count, int helpers, const std::function<void(int64_t)>& work)
      : work_(work), count_(count), slices_(helpers + 1) {
    std::fegetenv(&float_environment_);
  }

  // Runs on a pool thread. Workers are numbered from 1, since the caller is 0.
  void Help(size_t worker) {
    if (worker >= slices_.size()) return;
    std::fesetenv(&float_environment_);  // TensorFlow's threads flush denormals to zero.
    Drain(worker);
  }

  // Runs on the calling thread, until all the work is done. A helper that arrives later finds
  // nothing left, and so never touches `work_`.
  void Finish() {
    Drain(0);
    while (!IsDone()) std::this_thread::yield();
    if (error_) std::rethrow_exception(error_);
  }

  bool IsDone() const { return done_ == count_; }

 private:
  struct alignas(64) Slice {
    std::atomic<int64_t> taken = 0;
  };

  // Takes indices until none is left, starting with this worker's slice.
  void Drain(int64_t worker) {
    const int64_t num_workers = slices_.size();
    int64_t done = 0;
    for (int64_t turn = 0; turn < num_workers; ++turn) {
      const int64_t slice = (worker + turn) % num_workers;
      const int64_t first = count_ * slice / num_workers, end = count_ * (slice + 1) / num_workers;
      for (int64_t i; (i = first + slices_[slice].taken++) < end; ++done) {
        try {
          work_(i);
        } catch (...) {
          if (!failed_.exchange(true)) error_ = std::current_exception();
        }
      }
    }
    done_ += done;
  }

  const std::function<void(int64_t)>& work_;
  const int64_t count_;
  std::fenv_t float_environment_;
  std::vector<Slice> slices_;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// Threads that help with every job that is not done, the newest first. TensorFlow runs several
// kernels at once, and a large one must not lose its helpers to a small one that came just after.
// A caller waits only for work that they have begun.
class Pool {
 public:
  void Submit(std::shared_ptr<Job> job, int helpers) {
    {
      const std::lock_guard lock(mutex_);
      while (size_ < helpers) std::thread([this, worker = ++size_] { Serve(worker); }).detach();
      const auto is_done = [](const auto& each) { return each->IsDone(); };
      jobs_.erase(std::remove_if(jobs_.begin(), jobs_.end(), is_done), jobs_.end());
      jobs_.push_back(std::move(job));
      ++submitted_;
    }
    has_job_.notify_all();
  }

 private:
  void Serve(int worker) {
    using Clock = std::chrono::steady_clock;
    std::vector<std::shared_ptr<Job>> jobs;
    for (int64_t seen = 0;;) {
      // Spin first: the next kernel tends to come sooner than a sleeping thread wakes.
      const auto spin_until = Clock::now() + std::chrono::microseconds(200);
      while (submitted_ == seen && Clock::now() < spin_until) std::this_thread::yield();
      std::unique_lock lock(mutex_);
      has_job_.wait(lock, [&] { return submitted_ != seen; });
      seen = submitted_;
      jobs = jobs_;
      lock.unlock();
      for (; !jobs.empty(); jobs.pop_back()) jobs.back()->Help(worker);
    }
  }

  std::mutex mutex_;
  std::condition_variable has_job_;
  std::atomic<int64_t> submitted_ = 0;
  std::vector<std::shared_ptr<Job>> jobs_;
  int size_ = 0;
};

// Returns how many parts a job of this cost is worth splitting into: at least one.
int64_t NumParts(int64_t count, int64_t cost, int64_t max_parts) {
  return std::max<int64_t>(std::min({count, cost / kCostPerThread, max_parts}), 1);
}

}  // namespace

void ParallelFor(int64_t count, int64_t cost, int threads,
                 const std::function<void(int64_t)>& work) {
  static Pool& pool = *new Pool;  // Outlives its threads.
  const int helpers = NumParts(count, cost, threads) - 1;
  if (helpers == 0) {
    for (int64_t i = 0; i < count; ++i) work(i);
    return;
  }
  const auto job = std::make_shared<Job>(count, helpers, work);
  pool.Submit(job, helpers);
  job->Finish();
}

void ParallelSpans(int64_t count, int64_t cost, int threads,
                   const std::function<void(int64_t, int64_t)>& work) {
  const int64_t parts = NumParts(count, cost, 4 * threads);
  ParallelFor(parts, cost, threads,
              [&](int64_t i) { work(count * i / parts, count * (i + 1) / parts); });
}

void ParallelSum(int64_t count, int64_t cost, int threads, float* total, int64_t size,
                 const std::function<void(int64_t, int64_t, float*)>& work) {
  const int64_t parts = NumParts(count, cost, 16);
  std::vector<std::vector<float>> sums(parts);
  ParallelFor(parts, cost, threads, [&](int64_t i) {
    sums[i].resize(size);
    work(count * i / parts, count * (i + 1) / parts, sums[i].data());
  });
  std::fill_n(total, size, 0.f);
  for (const std::vector<float>& sum : sums) {
    for (int64_t i = 0; i < size; ++i) total[i] += sum[i];
  }
}

}  // namespace asrkit
