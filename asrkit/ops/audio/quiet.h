// The MP3 decoder inside libsndfile prints notes on stderr, even about good files, and cannot be
// told not to. Over a corpus they would flood the log.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <mutex>

namespace asrkit {

// While one exists, what its thread prints on C's stderr is dropped. Other threads still print.
#ifdef __GLIBC__
class MuteStderr {
 public:
  MuteStderr() {
    static FILE* const filter = [] {
      FILE* file = fopencookie(nullptr, "w", {nullptr, Write, nullptr, nullptr});
      if (file) setvbuf(file, nullptr, _IONBF, 0);
      return file ? file : original_;
    }();
    muted_ = true;
    const std::lock_guard lock(mutex_);
    ++count_;
    stderr = filter;
  }
  ~MuteStderr() {
    muted_ = false;
    const std::lock_guard lock(mutex_);
    if (--count_ == 0) stderr = original_;
  }

 private:
  static ssize_t Write(void*, const char* text, size_t size) {
    return muted_ ? size : write(STDERR_FILENO, text, size);
  }

  static inline FILE* const original_ = stderr;
  static inline thread_local bool muted_ = false;
  static inline std::mutex mutex_;
  static inline int count_ = 0;
};
#else
class MuteStderr {};
#endif

}  // namespace asrkit
