// Memory for the kernels' large outputs, which is kept for the next ones.
//
// malloc gives a large block back to the system when it is freed. The next layer then waits for
// fresh pages, which in a virtual machine can take as long as its arithmetic.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

namespace asrkit {

class BlockPool {
 public:
  static constexpr size_t kLeastBytes = 1 << 20;  // malloc reuses smaller blocks itself.

  struct Block {
    void* data;
    size_t bytes;
  };

  // Returns a block of at least this size. The idle ones stay even if none fits: where each layer
  // halves its input, they are what the next utterance starts with.
  Block Take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto fits = [&](Block b) { return bytes <= b.bytes && b.bytes <= 2 * bytes; };
    // The newest is the likeliest to be in a cache.
    if (const auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
        found != idle_.rend()) {
      const Block block = *found;
      idle_.erase(std::next(found).base());
      idle_bytes_ -= block.bytes;
      return block;
    }
    return Map(bytes);
  }

  void GiveBack(Block block) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(block);
    idle_bytes_ += block.bytes;
    while (idle_bytes_ > kMostIdleBytes) {
      munmap(idle_.front().data, idle_.front().bytes);
      idle_bytes_ -= idle_.front().bytes;
      idle_.erase(idle_.begin());
    }
  }

 private:
  static constexpr size_t kMostIdleBytes = 128 << 20, kHugePage = 2 << 20;

  static Block Map(size_t bytes) {
    // Linux aligns a mapping of whole huge pages, and then backs it with them.
    const size_t unit = bytes < 2 * kHugePage ? kHugePage / 8 : kHugePage;
    bytes = (bytes + unit - 1) / unit * unit;
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(data, bytes, MADV_HUGEPAGE);
#endif
    return {data, bytes};
  }

  std::mutex mutex_;
  std::vector<Block> idle_;  // Oldest first.
  size_t idle_bytes_ = 0;
};

}  // namespace asrkit
