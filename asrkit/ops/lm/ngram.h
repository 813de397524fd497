// A back-off n-gram model. Scores are in ARPA's log10.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "trie.h"

namespace asrkit {

// Words, numbered from 1 as they are added.
class WordTable {
 public:
  size_t size() const { return spellings_.size(); }
  const std::vector<std::string>& spellings() const { return spellings_; }
  Node Find(std::string_view spelling) const { return slots_[SlotOf(spelling)]; }  // Or kRoot.
  Node Add(std::string_view spelling);  // Unless it is there already.

 private:
  size_t SlotOf(std::string_view spelling) const;

  std::vector<std::string> spellings_ = {""};
  std::vector<Node> slots_ = std::vector<Node>(16, kRoot);
};

// A word is the node of its unigram. A history is the node of its longest suffix in the model.
struct Ngram {
  struct Entry {
    float score, backoff;  // A back-off of 0 is written -0 if a longer n-gram starts with this one.
    Node suffix;           // The longest proper suffix that is a node too, where back-off goes.
  };

  // Returns the log10 probability of `word` after `history`, and moves `history` on by it.
  float Score(Node& history, Node word) const;
  float Unigram(Node word) const { return entries[word].score; }
  bool IsSpecial(Node word) const { return word == start || word == end || word == unknown; }
  // Returns the shortest history that gives every word the same score as this one.
  Node Shortened(Node history) const;
  Node Find(std::string_view spelling) const;  // `unknown` if the model lacks it.
  // Returns about `count` words, each as often as its unigram probability says.
  std::vector<std::string> TypicalWords(int count) const;
  // Returns the number of words in each node.
  std::vector<uint8_t> Orders() const;

  // Returns the node of a history and a word. A new one gets an entry of zeros.
  Node Add(Node history, Node word);
  // Makes room for this many n-grams in all.
  void Reserve(size_t count);
  // Sets `start`, `end` and `unknown`, or leaves kRoot for one that is not among the words.
  void FindSpecialWords();

  // Writes the compiled form, which is the tables as they are in memory, to an open file.
  void Store(int descriptor);
  // Returns the model in such a file, or null if it is not whole. It reads the words alone.
  static std::shared_ptr<Ngram> Map(int descriptor);

  WordTable words;
  Node start = kRoot, end = kRoot, unknown = kRoot;
  Trie trie;
  Table<Entry> entries = {{{0, 0, kRoot}}};
  std::shared_ptr<void> mapping;
};

// Returns whether two models list the same n-grams, with the same scores but for rounding.
bool AreAlike(const Ngram& a, const Ngram& b);

// Makes `model` its linear interpolation with `other`, which has the same words and gets `share`.
// That is exact for the n-grams that either lists, and the back-off weights follow from those.
void Mix(Ngram& model, const Ngram& other, double share);

}  // namespace asrkit
