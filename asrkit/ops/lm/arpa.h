// Reads and writes an n-gram model's ARPA file, in pieces.
#pragma once

#include "ngram.h"

namespace asrkit {

// Parses an ARPA file that comes in pieces of any size. Throws invalid_argument("LINE: cause").
class ArpaReader {
 public:
  void Read(std::string_view text);
  std::shared_ptr<Ngram> Finish();

  int64_t repeats = 0;  // N-grams that were listed before. As in KenLM, the first entry counts.
  int64_t first_repeat_line = 0;

 private:
  enum class Part { kPreamble, kCounts, kNgrams, kEnded };

  void ReadLine();
  void ReadCount();
  void ReadHeading();
  void ReadNgram();
  void NoteRepeat();
  float Number(std::string_view field) const;
  Node AddWord(std::string_view spelling, float score, float backoff);
  [[noreturn]] void Fail(const std::string& cause) const;

  std::shared_ptr<Ngram> model_ = std::make_shared<Ngram>();
  Part part_ = Part::kPreamble;
  std::string line_;
  std::vector<std::string_view> fields_;
  int64_t line_number_ = 1;
  std::vector<uint64_t> counts_;  // As the header gives them, by order.
  size_t order_ = 0;              // Of the section that is being read.
  uint64_t seen_ = 0;             // N-grams read in that section.
};

class ArpaWriter {
 public:
  explicit ArpaWriter(std::shared_ptr<const Ngram> model);
  // Returns about a megabyte more of the file, or nothing after its end.
  std::string Next();

  std::vector<uint64_t> counts;  // Of the n-grams, by order.

 private:
  void AppendWords(Node node, std::string& text) const;

  const std::shared_ptr<const Ngram> model_;
  const std::vector<uint8_t> orders_;
  size_t order_ = 0;  // Of the section that is being written.
  Node next_ = kRoot;
};

}  // namespace asrkit
