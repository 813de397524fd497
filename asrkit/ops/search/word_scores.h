// The weighted scores of a word n-gram model, for a text that comes a byte at a time.
#pragma once

#include <cmath>

#include "../lm/ngram.h"

namespace asrkit {

// An unfinished word has a look-ahead score: the unigram probability of the words that start so.
class WordScores {
 public:
  struct State {
    Node history = kRoot;  // In the n-gram model.
    Node spelled = kRoot;  // The unfinished word in `trie_`. kRoot if no known word starts so.
    int32_t letters = 0;   // In the unfinished word.
    float lookahead = 0;   // What that word has been given so far.
    // With a lexicon, the history that other homophones give, and its score relative to the best.
    Node rival = kRoot;
    float rival_gap = -INFINITY;
    bool is_number = false;
  };

  // One way to say a word.
  struct Pronunciation {
    std::string spelling;
    Node word;  // The model's `unknown` is as likely as its rarest word.
    float log10_probability;
  };

  // `spellings` has the text that counts as each of the model's words, or "". `extra` words are
  // known too, and are as likely as its rarest. If the text `is_folded`, a spelling that several
  // words share counts as the likeliest in its context, and an unknown number as a fairly rare
  // word.
  WordScores(std::shared_ptr<const Ngram> model, const std::vector<std::string>& spellings,
             const std::vector<std::string>& extra, float weight, float word_bonus,
             bool is_folded = false);
  // For a text of phones, which only the lexicon's words may spell. It follows the two likeliest
  // readings of the homophones, so that the words after one have a say.
  WordScores(std::shared_ptr<const Ngram> model, const std::vector<Pronunciation>& lexicon,
             float weight, float word_bonus);

  State Start() const { return {model_->start}; }
  // Moves `state` on by a byte, and returns the change in the score, in nats.
  float Read(State& state, char byte) const;
  // Returns the change if the text ends there, after a space.
  float Finish(State state) const;
  // Return upper bounds on what more letters of the present word can add, and on what its end can.
  float MaxLetterBonus(const State& state) const;
  float MaxEndBonus(const State& state) const { return word_bonus_ - state.lookahead; }
  // Returns a hash that two states share if every text that may follow scores alike after both.
  uint64_t Future(const State& state) const;
  float weight() const { return weight_; }  // Of a log10 probability.

 private:
  enum class Text { kPlain, kFolded, kPhones };
  struct Prefix {
    uint32_t variant = 0;  // The likeliest word that is spelt exactly so, if any.
    float estimate = -INFINITY;
    uint32_t next_bytes = 0;  // Each one's BitOf. Most lookups would fail, and this spares them.
  };
  // A word in the list of those that share a spelling.
  struct Variant {
    Node word;
    float log10_probability;  // Of this spelling, given the word.
    uint32_t next;
  };

  WordScores(std::shared_ptr<const Ngram> model, float weight, float word_bonus, Text text);
  void Add(const Pronunciation& pronunciation);
  void EstimatePrefixes();  // Once all the words have been added.
  // Returns the log10 probability of a word without a history, and after one, which it moves on.
  float Unigram(Node word) const;
  float Score(Node& history, Node word) const;
  // Returns the weighted score of the word that `state` has spelt, and moves its histories on.
  float EndWord(State& state) const;
  float EndHomophones(State& state, uint32_t variant) const;
  // Returns the weighted look-ahead of a word that the model lacks.
  float UnknownEstimate(const State& state) const;

  const std::shared_ptr<const Ngram> model_;
  const float weight_, word_bonus_;
  const Text text_;
  float rarest_ = 0;
  Trie trie_;
  std::vector<Prefix> prefixes_ = {{}};
  std::vector<Variant> variants_ = {{}};
};

}  // namespace asrkit
