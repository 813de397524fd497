// Estimates an n-gram model with interpolated, modified Kneser-Ney smoothing (Chen and Goodman
// 1998), from a text that need not fit in memory.
#pragma once

#include <functional>

#include "ngram.h"

namespace asrkit {

// The words of all the texts whose models may be mixed.
struct TextWords {
  static constexpr Node kUnknown = 1, kStart = 2, kEnd = 3;
  TextWords();
  // Makes all but the `most` commonest words unknown. Essential ones come first.
  void Limit(size_t most);

  WordTable table;
  std::vector<uint64_t> counts;  // By word, as is the next.
  std::vector<bool> is_essential, is_dropped;
};

// Sentences, as the numbers of their words in a scratch file that the caller keeps open.
struct Text {
  // Adds lines, each with its newline, whose words are parted by single spaces.
  void Add(std::string_view lines);

  std::shared_ptr<TextWords> words;
  int descriptor;
  bool is_essential;
  uint64_t size = 0;  // Its words, and a kEnd for each sentence.
};

struct Estimation {
  // One for each order, from 0 for the unigrams and never falling. An n-gram that occurs at most
  // so often is pruned.
  std::vector<uint64_t> thresholds;
  int descriptor;      // Of another scratch file, which gets 4 bytes for each word and order.
  uint64_t part_size;  // How many n-grams to sort in memory at once.
  std::function<void()> poll;  // Is called after each part, and may throw to stop the work.
};

std::shared_ptr<Ngram> Estimate(const Text& text, const Estimation& estimation);

}  // namespace asrkit
