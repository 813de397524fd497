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

// Each thread starts on a share of its own, and then helps with the others'. So from one kernel to
// the next a thread tends to get the same rows, which are still in its cache.
class Job {
 public:
  Job(int64_t count, int helpers, const std::function<void(int64_t)>& work)
      : work_(work), count_(count), shares_(helpers + 1) {
    std::fegetenv(&rounding_);
  }

  void Help(size_t seat) {
    if (seat >= shares_.size()) return;
    std::fesetenv(&rounding_);  // TensorFlow's threads flush denormals to zero.
    Drain(seat);
  }

  // A helper that comes later finds nothing left, and so never touches `work_`.
  void Finish() {
    Drain(0);
    while (done_ < count_) std::this_thread::yield();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };

  void Drain(int64_t seat) {
    const int64_t seats = shares_.size();
    int64_t done = 0;
    for (int64_t turn = 0; turn < seats; ++turn) {
      const int64_t share = (seat + turn) % seats;
      const int64_t first = count_ * share / seats, end = count_ * (share + 1) / seats;
      for (int64_t i; (i = first + shares_[share].taken++) < end; ++done) {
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
  std::fenv_t rounding_;
  std::vector<Share> shares_;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// Its threads help with the newest job. A caller waits only for work that they have begun.
class Pool {
 public:
  void Offer(std::shared_ptr<Job> job, int helpers) {
    {
      const std::lock_guard lock(mutex_);
      while (size_ < helpers) std::thread([this, seat = ++size_] { Serve(seat); }).detach();
      newest_ = std::move(job);
      ++offers_;
    }
    offered_.notify_all();
  }

 private:
  void Serve(int seat) {
    using Clock = std::chrono::steady_clock;
    for (int64_t seen = 0;;) {
      // The next kernel tends to come sooner than a sleeping thread wakes.
      const auto bedtime = Clock::now() + std::chrono::microseconds(200);
      while (offers_ == seen && Clock::now() < bedtime) std::this_thread::yield();
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return offers_ != seen; });
      seen = offers_;
      const std::shared_ptr<Job> job = newest_;
      lock.unlock();
      job->Help(seat);
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::atomic<int64_t> offers_ = 0;
  std::shared_ptr<Job> newest_;
  int size_ = 0;
};

int64_t Parts(int64_t count, int64_t cost, int64_t most) {
  return std::max<int64_t>(std::min({count, cost / kCostPerThread, most}), 1);
}

}  // namespace

void ParallelFor(int64_t count, int64_t cost, int threads,
                 const std::function<void(int64_t)>& work) {
  static Pool& pool = *new Pool;  // Outlives its threads.
  const int helpers = Parts(count, cost, threads) - 1;
  if (helpers == 0) {
    for (int64_t i = 0; i < count; ++i) work(i);
    return;
  }
  const auto job = std::make_shared<Job>(count, helpers, work);
  pool.Offer(job, helpers);
  job->Finish();
}

void ParallelSpans(int64_t count, int64_t cost, int threads,
                   const std::function<void(int64_t, int64_t)>& work) {
  const int64_t parts = Parts(count, cost, 4 * threads);
  ParallelFor(parts, cost, threads,
              [&](int64_t i) { work(count * i / parts, count * (i + 1) / parts); });
}

void ParallelSum(int64_t count, int64_t cost, int threads, float* total, int64_t size,
                 const std::function<void(int64_t, int64_t, float*)>& work) {
  const int64_t parts = Parts(count, cost, 16);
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
