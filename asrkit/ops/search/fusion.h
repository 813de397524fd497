// Shallow fusion: what a language model and hotwords add to a hypothesis's score, in nats.
//
// Both read the text a byte at a time, so they suit any tokens, and any way to spell a word in
// them. Both give an unfinished word a look-ahead score, which is taken back when the word ends. So
// a finished text's total is exact, and a word's first token is not pruned for lack of its reward.
//
// Each `Read` moves a state on by one byte and returns the change in the score. Each `Finish`
// returns the change if the text ends there.
#pragma once

#include "../lm/ngram.h"
#include "folding.h"

namespace asrkit {

// The weighted scores of a word n-gram model, with unigram look-ahead.
class WordScores {
 public:
  struct State {
    Node history = kRoot;  // In the n-gram model.
    Node spelled = kRoot;  // The unfinished word in `trie_`. kRoot if no known word starts so.
    int32_t letters = 0;   // In the unfinished word.
    float lookahead = 0;   // What that word has been given so far.
    bool is_number = false;
  };

  // `spellings` has the text that counts as each of the model's words, or "". `extra` words are
  // known too, and are as likely as its rarest. If the text `is_folded`, a spelling that several
  // words share counts as the likeliest in its context, and an unknown number as a fairly rare
  // word.
  WordScores(std::shared_ptr<const Ngram> model, const std::vector<std::string>& spellings,
             const std::vector<std::string>& extra, float weight, float word_bonus,
             bool is_folded = false);

  State Start() const { return {model_->start}; }
  float Read(State& state, char byte) const;
  // Returns an upper bound on what more letters of the present word can add.
  float MaxLetterBonus(const State& state) const;
  float Finish(State state) const;

 private:
  struct Prefix {
    Node word = kRoot;  // The word that is spelt exactly so, if any.
    float best = -1e9;  // The highest unigram score among the words that start so.
  };
  Prefix& Add(const std::string& spelling, float unigram);
  // Returns the log10 probability of the word that `state` has spelt, and moves its history on.
  float EndWord(State& state) const;
  // Returns the look-ahead, in log10, of a word that the model lacks.
  float UnknownEstimate(const State& state) const;

  const std::shared_ptr<const Ngram> model_;
  const float weight_, word_bonus_;
  const bool is_folded_;
  float rarest_ = 0;
  std::vector<Node> next_variant_;  // By word: the next likeliest of the same spelling, or kRoot.
  Trie trie_;
  std::vector<Prefix> prefixes_ = {{}};
};

// The bonuses of hotwords. It finds each phrase as whole words (Aho and Corasick 1975).
class PhraseScores {
 public:
  struct Phrase {
    std::string text;  // With single spaces between its words.
    float bonus;
    bool is_unspaced = false;  // Its script needs no spaces, so it counts wherever it occurs.
  };
  explicit PhraseScores(const std::vector<Phrase>& phrases);

  Node Start() const { return Next(kRoot, ' '); }
  float Read(Node& state, char byte) const;
  float Finish(Node state) const { return -prefixes_[state].lookahead; }
  float largest_bonus() const { return largest_bonus_; }

 private:
  struct Prefix {
    Node suffix = kRoot;  // The longest proper suffix that is a node too: the failure link.
    float match_bonus = 0, lookahead = 0;  // Of the phrases that end here, and of unfinished ones.
  };
  Node Next(Node state, char byte) const;

  Trie trie_;
  std::vector<Prefix> prefixes_ = {{}};
  float largest_bonus_ = 0;
};

// The sum of both scores, for a token at a time.
class Fusion {
 public:
  struct State {
    WordScores::State words;
    Node phrases = kRoot;
    Folding::State text = {};  // Without a folding, only `in_word` is used.
  };

  // `spellings` has each token's text, with spaces between words. `words` may be null. With a
  // `folding`, the tokens are as the model writes them, and the words and phrases are folded.
  Fusion(std::vector<std::string> spellings, std::shared_ptr<const WordScores> words,
         const std::vector<PhraseScores::Phrase>& phrases,
         std::shared_ptr<const Folding> folding = nullptr);

  int32_t vocabulary() const { return spellings_.size(); }
  bool is_empty() const { return is_empty_; }
  // Returns how far below a frame's best log probability a token is still worth trying.
  float margin() const { return 16 + phrases_.largest_bonus(); }

  State Start() const { return {words_ ? words_->Start() : WordScores::State{}, phrases_.Start()}; }
  // Moves `state` on by a token, and returns the change in the score.
  float Extend(State& state, int32_t token) const;
  // Returns, for each token, a quick upper bound on what Extend returns.
  std::vector<float> BonusBounds(const State& state) const;
  float Finish(State state) const;
  float HotwordLookahead(const State& state) const { return -phrases_.Finish(state.phrases); }

 private:
  float Read(State& state, char byte) const;
  // Fills `first_bytes_` and `extra_bounds_` for one more token, under a folding.
  void AddFoldedBound(const std::string& spelling);
  std::vector<float> FoldedBounds(const State& state) const;

  const std::vector<std::string> spellings_;
  const std::shared_ptr<const WordScores> words_;
  const PhraseScores phrases_;
  const bool is_empty_;
  const std::shared_ptr<const Folding> folding_;
  // By token. Without a folding, it is infinite for one that may end a word or a hotword. With one,
  // it is what the bytes after `first_bytes_` add, if no hotword is under way before them.
  std::vector<float> extra_bounds_;
  std::vector<uint8_t> first_bytes_;
};

}  // namespace asrkit
