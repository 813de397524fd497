// Reads a checkpoint's matrices, transposed, on a thread that never needs Python's lock.
#include <fcntl.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "../fused/transpose.h"
#include "../simd.h"

namespace asrkit {
namespace {

namespace py = pybind11;

constexpr int64_t kStripe = 32;  // Rows that are read at a time.

float FromHalf(uint16_t bits) {
  // With its bits in a float's places it is 2^112 times too small, unless it is infinite or NaN.
  const uint32_t magnitude = static_cast<uint32_t>(bits & 0x7fff) << 13;
  const float value = BitCast<float>(magnitude) * 0x1p112f;
  const uint32_t widened = magnitude >= 0x0f800000 ? 0x7f800000 : BitCast<uint32_t>(value);
  return BitCast<float>(widened | static_cast<uint32_t>(bits & 0x8000) << 16);
}

ASRKIT_VECTORIZED void Widen(const uint16_t* from, int64_t count, bool is_half, float* to) {
  for (int64_t i = 0; i < count; ++i) {
    to[i] = is_half ? FromHalf(from[i]) : BitCast<float>(static_cast<uint32_t>(from[i]) << 16);
  }
}

ASRKIT_VECTORIZED bool AreFinite(const float* values, int64_t count) {
  uint32_t most = 0;
  for (int64_t i = 0; i < count; ++i) most = std::max(most, BitCast<uint32_t>(values[i]) << 1);
  return most < 0xff000000;
}

// Writes `from`, [rows, columns], to the first `rows` places in each of `columns` rows of `to`.
void Transpose(const float* from, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  const int64_t whole = rows % 4 ? 0 : columns / 4 * 4;
  for (int64_t j = 0; j < whole; j += 4) {
    for (int64_t i = 0; i < rows; i += 4) {
      Transpose4x4(from + i * columns + j, columns, to + j * to_stride + i, to_stride);
    }
  }
  for (int64_t j = whole; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * columns + j];
  }
}

// A stored matrix, and the float32 memory for its transpose.
struct Job {
  // Returns whether all of it could be read, and is finite.
  bool Run() const {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const int64_t width = type == "F32" ? 4 : 2;
    std::vector<float> stripe(kStripe * columns);
    std::vector<uint16_t> narrow(width == 2 ? stripe.size() : 0);
    void* raw = width == 2 ? static_cast<void*>(narrow.data()) : stripe.data();
    bool is_ok = true;
    for (int64_t first = 0; is_ok && first < rows; first += kStripe) {
      const int64_t height = std::min(kStripe, rows - first), count = height * columns;
      is_ok = pread(file, raw, count * width, offset + first * columns * width) == count * width;
      if (width == 2) Widen(narrow.data(), count, type == "F16", stripe.data());
      is_ok = is_ok && AreFinite(stripe.data(), count);
      Transpose(stripe.data(), height, columns, out + first, rows);
    }
    close(file);
    return is_ok;
  }

  std::string path, type;
  int64_t offset, rows, columns;
  float* out;
};

// Works through its jobs in order. A caller that has to wait for one does others meanwhile.
class Preloader {
 public:
  using Request = std::tuple<std::string, std::string, int64_t, py::buffer>;

  explicit Preloader(const std::vector<Request>& requests) : states_(requests.size(), kWaiting) {
    for (const auto& [path, type, offset, buffer] : requests) {
      const py::buffer_info& out = buffers_.emplace_back(buffer.request(true));
      if (out.ndim != 2 || out.format != "f" || !PyBuffer_IsContiguous(out.view(), 'C') ||
          (type != "F32" && type != "F16" && type != "BF16")) {
        throw py::value_error("a job needs a type of float, and a contiguous float32 matrix");
      }
      jobs_.push_back(
          {path, type, offset, out.shape[1], out.shape[0], static_cast<float*>(out.ptr)});
    }
    thread_ = std::thread([this] {
      std::unique_lock lock(mutex_);
      while (RunNext(lock)) continue;
    });
  }

  ~Preloader() { Stop(); }

  // Returns whether a job has succeeded, once it is over, and lets go of its memory.
  bool Take(size_t job) {
    bool is_ok;
    {
      py::gil_scoped_release unlocked;
      std::unique_lock lock(mutex_);
      if (states_.at(job) == kWaiting) Run(job, lock);
      while (states_[job] == kRunning) {
        if (!RunNext(lock)) finished_.wait(lock);
      }
      is_ok = states_[job] == kDone;
    }
    const py::buffer_info released = std::move(buffers_[job]);
    return is_ok;
  }

  // Ends the thread, after the job that it is on.
  void Stop() {
    {
      const std::lock_guard lock(mutex_);
      next_ = jobs_.size();
    }
    if (thread_.joinable()) thread_.join();
  }

 private:
  enum State { kWaiting, kRunning, kDone, kFailed };

  bool RunNext(std::unique_lock<std::mutex>& lock) {
    while (next_ < jobs_.size() && states_[next_] != kWaiting) ++next_;
    if (next_ == jobs_.size()) return false;
    Run(next_, lock);
    return true;
  }

  void Run(size_t job, std::unique_lock<std::mutex>& lock) {
    states_[job] = kRunning;
    lock.unlock();
    bool is_ok = false;
    try {
      is_ok = jobs_[job].Run();
    } catch (const std::bad_alloc&) {  // The caller reads it again, and meets that itself.
    }
    lock.lock();
    states_[job] = is_ok ? kDone : kFailed;
    finished_.notify_all();
  }

  std::vector<py::buffer_info> buffers_;
  std::vector<Job> jobs_;
  std::vector<State> states_;
  size_t next_ = 0;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::thread thread_;
};

}  // namespace
}  // namespace asrkit

PYBIND11_MODULE(_preload, module) {
  using asrkit::Preloader;
  pybind11::class_<Preloader>(module, "Preloader")
      .def(pybind11::init<const std::vector<Preloader::Request>&>())
      .def("take", &Preloader::Take)
      .def("stop", &Preloader::Stop);
}
