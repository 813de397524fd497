// Reads and writes arrays at given places in an open file. Throws system_error.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace asrkit {

// Calls pread or pwrite until all the bytes are done.
template <class Transfer, class Byte>
void TransferAll(Transfer transfer, int descriptor, Byte* bytes, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = transfer(descriptor, bytes + done, size - done, offset + done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      throw std::system_error(count ? errno : EIO, std::generic_category());
    }
  }
}

template <class T>
void ReadAt(int descriptor, T* items, size_t count, uint64_t offset) {
  TransferAll(pread, descriptor, reinterpret_cast<char*>(items), count * sizeof(T), offset);
}

template <class T>
void WriteAt(int descriptor, const T* items, size_t count, uint64_t offset) {
  TransferAll(pwrite, descriptor, reinterpret_cast<const char*>(items), count * sizeof(T), offset);
}

}  // namespace asrkit
