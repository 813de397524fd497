// Finds the tags, unset lengths and truncation in an audio file that libsndfile would get wrong.
#pragma once

#include <algorithm>

#include "bytes.h"

namespace asrkit {

struct Header {
  explicit Header(const Bytes& file) {
    SkipTags(file);
    const std::string magic = file.Read(start, 12);
    if (magic.size() < 12) return;
    is_mpeg = magic[0] == '\xff' && (magic[1] & 0xe0) == 0xe0;
    if (magic.substr(0, 4) == "RIFF" && magic.substr(8) == "WAVE") CheckWav(file);
    if (magic.substr(0, 4) == "OggS") CheckOgg(file);
  }

  int64_t start = 0;               // The offset of the audio, after any ID3 tags.
  int64_t unset_size_offset = -1;  // Of a WAV's data length, if that was never filled in.
  bool is_mpeg = false, cut_short = false;
  bool has_more_streams = false;  // Whether Ogg streams are chained. libsndfile reads only one.

 private:
  void SkipTags(const Bytes& file) {
    for (int tags = 0; tags < 8; ++tags) {
      const std::string tag = file.Read(start, 10);
      if (tag.size() < 10 || tag.substr(0, 3) != "ID3") return;
      int64_t size = 0;
      for (const char digit : tag.substr(6)) size = size << 7 | (digit & 0x7f);
      start += size + (tag[5] & 0x10 ? 20 : 10);  // With a footer, or without.
      const std::string padding = file.Read(start, 1 << 14);
      start += std::min(padding.find_first_not_of('\0'), padding.size());
    }
  }

  // Compares the stated size of the data chunk with what the file holds.
  void CheckWav(const Bytes& file) {
    constexpr int64_t kHugeSize = 0x7fff0000;  // Streaming writers put this much, or more.
    constexpr int64_t kSlack = 128;            // Some writers count the header too.
    int64_t offset = start + 12;
    for (int chunks = 0; chunks < 1000; ++chunks) {
      const std::string chunk = file.Read(offset, 8);
      if (chunk.size() < 8) return;
      const int64_t size = LittleEndian(chunk.substr(4)), left = file.Size() - offset - 8;
      if (chunk.substr(0, 4) == "data") {
        if (size == 0 ? !StartsChunk(file, offset + 8) : size >= kHugeSize && size > left) {
          unset_size_offset = offset + 4;
        } else {
          cut_short = size > left + kSlack;
        }
        return;
      }
      offset += 8 + size + size % 2;
    }
  }

  // Looks at the last page: 27 bytes with the stream's number at 14, a table of sizes, the data.
  void CheckOgg(const Bytes& file) {
    const std::string tail = file.Read(std::max<int64_t>(file.Size() - (1 << 16), 0), 1 << 16);
    const size_t last = tail.rfind("OggS", tail.npos, 5);  // The version, 0, is the fifth byte.
    if (last == tail.npos) return;
    const std::string page = tail.substr(last);
    size_t size = 27 + (page.size() < 27 ? 0 : LittleEndian(page.substr(26, 1)));
    if (size <= page.size()) {
      for (const uint8_t segment : page.substr(27, size - 27)) size += segment;
      has_more_streams = page.substr(14, 4) != file.Read(start + 14, 4);
    }
    cut_short = size > page.size();
  }

  static bool StartsChunk(const Bytes& file, int64_t offset) {
    const std::string chunk = file.Read(offset, 8);
    const auto printable = [](char letter) { return ' ' <= letter && letter <= '~'; };
    return chunk.size() == 8 && std::all_of(chunk.begin(), chunk.begin() + 4, printable) &&
           static_cast<int64_t>(LittleEndian(chunk.substr(4))) <= file.Size() - offset - 8;
  }
};

}  // namespace asrkit
