// Where audio and records are read from: a file, memory, or whatever Python supplies.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

namespace asrkit {

// Thrown for a file that cannot be read. The message is to follow "cannot read PATH: ".
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A source of bytes with random access.
class Bytes {
 public:
  virtual ~Bytes() = default;
  virtual int64_t Size() const = 0;

  // Returns `count` bytes from `offset`, or fewer if the source ends first.
  std::string Read(int64_t offset, int64_t count) const {
    if (offset < 0 || offset >= Size() || count <= 0) return {};
    return ReadInside(offset, std::min(count, Size() - offset));
  }

 private:
  virtual std::string ReadInside(int64_t offset, int64_t count) const = 0;
};

class MemoryBytes : public Bytes {
 public:
  explicit MemoryBytes(std::string_view data) : data_(data) {}
  int64_t Size() const override { return data_.size(); }

 private:
  std::string ReadInside(int64_t offset, int64_t count) const override {
    return std::string(data_.substr(offset, count));
  }
  const std::string_view data_;
};

class FileBytes : public Bytes {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  explicit FileBytes(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (descriptor_ < 0) throw Unreadable(std::strerror(errno));
    struct stat status;
    if (fstat(descriptor_, &status) || !S_ISREG(status.st_mode)) {
      close(descriptor_);
      throw Unreadable("it is not a regular file");
    }
    size_ = status.st_size;
  }
  FileBytes(const FileBytes&) = delete;
  ~FileBytes() override { close(descriptor_); }
  int64_t Size() const override { return size_; }

 private:
  std::string ReadInside(int64_t offset, int64_t count) const override {
    std::string data(count, '\0');
    for (int64_t done = 0; done < count;) {
      const int64_t more = pread(descriptor_, &data[done], count - done, offset + done);
      if (more < 0 && errno == EINTR) continue;
      if (more <= 0) throw Unreadable(more ? std::strerror(errno) : "it shrank while it was read");
      done += more;
    }
    return data;
  }
  const int descriptor_;
  int64_t size_;
};

inline uint64_t LittleEndian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

}  // namespace asrkit
