// What a language model and hotwords add to a hypothesis's score, in nats.
//
// Both read the text a byte at a time, so they suit any tokens, and any way to spell a word in
// them. Both pay in advance for what may come, and settle up when it does or does not. So the total
// for a finished text is exact, and a word's first token is not pruned for lack of its reward.
#pragma once

#include "ngram.h"

namespace asrkit {

class WordScores {
 public:
  struct State {
    Node history = kRoot;
    Node spelled = kRoot;  // How far the unfinished word has come. The root again, if it is lost.
    int32_t letters = 0;
    float advance = 0;
  };

  // `spellings` has the text that counts as each of the model's words, or "". `extra` words are
  // known too, and are as likely as its rarest.
  WordScores(std::shared_ptr<const Ngram> model, const std::vector<std::string>& spellings,
             const std::vector<std::string>& extra, float weight, float word_bonus);

  State Start() const { return {model_->start}; }
  float Read(State& state, char byte) const;
  float MostForLetters(const State& state) const;
  float Finish(State state) const;

 private:
  struct Prefix {
    Node word = kRoot;  // That it spells in full.
    float best = -1e9;  // The highest unigram score among the words that start so.
  };
  Prefix& Add(const std::string& spelling, float unigram);

  const std::shared_ptr<const Ngram> model_;
  const float weight_, word_bonus_;
  float rarest_ = 0;
  Trie trie_;
  std::vector<Prefix> prefixes_ = {{}};
};

// Finds every occurrence of each phrase as whole words (Aho and Corasick 1975).
class PhraseScores {
 public:
  struct Phrase {
    std::string text;  // With single spaces between its words.
    float bonus;
  };
  explicit PhraseScores(const std::vector<Phrase>& phrases);

  Node Start() const { return Next(kRoot, ' '); }
  float Read(Node& state, char byte) const;
  float Finish(Node state) const { return -prefixes_[state].advance; }
  float largest_bonus() const { return largest_bonus_; }

 private:
  struct Prefix {
    Node shorter = kRoot;
    float earned = 0, advance = 0;
  };
  Node Next(Node state, char byte) const;

  Trie trie_;
  std::vector<Prefix> prefixes_ = {{}};
  float largest_bonus_ = 0;
};

class Fusion {
 public:
  struct State {
    WordScores::State words;
    Node phrases = kRoot;
    bool in_word = false;
  };

  // `spellings` has each token's text, where spaces part words. `words` may be null.
  Fusion(std::vector<std::string> spellings, std::shared_ptr<const WordScores> words,
         const std::vector<PhraseScores::Phrase>& phrases);

  int32_t vocabulary() const { return spellings_.size(); }
  bool is_empty() const { return is_empty_; }
  // A token that is this far below a frame's best is not worth trying.
  float margin() const { return 16 + phrases_.largest_bonus(); }

  State Start() const { return {words_ ? words_->Start() : WordScores::State{}, phrases_.Start()}; }
  float Extend(State& state, int32_t token) const;
  // For each token, a quick upper bound on what Extend returns.
  std::vector<float> MostGains(const State& state) const;
  float Finish(State state) const;
  float HotwordAdvance(const State& state) const { return -phrases_.Finish(state.phrases); }

 private:
  float Read(State& state, char byte) const;

  const std::vector<std::string> spellings_;
  const std::shared_ptr<const WordScores> words_;
  const PhraseScores phrases_;
  const bool is_empty_;
  std::vector<float> beyond_letters_;  // Infinite for a token that may end a word or a hotword.
};

}  // namespace asrkit
