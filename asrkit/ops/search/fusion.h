// Shallow fusion: what a language model and hotwords add to a hypothesis's score, in nats.
//
// Both read the text a byte at a time, so they suit any tokens, and any way to spell a word in
// them. Both give an unfinished word a look-ahead score, which is taken back when the word ends. So
// a finished text's total is exact, and a word's first token is not pruned for lack of its reward.
//
// Each `Read` moves a state on by one byte and returns the change in the score. Each `Finish`
// returns the change if the text ends there.
#pragma once

#include "folding.h"
#include "word_scores.h"

namespace asrkit {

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

// A language model whose words are the tokens themselves, so that it favours no list of words.
struct TokenScores {
  std::shared_ptr<const Ngram> model;  // Null for none. No score of its may be above 0.
  std::vector<Node> words;             // The model's word for each token.
  float weight = 0;                    // Nats for each unit of log10.
};

// The sum of all the scores, for a token at a time.
class Fusion {
 public:
  struct State {
    WordScores::State words;
    Node phrases = kRoot;
    Node tokens = kRoot;
    Folding::State text = {};  // Without a folding, only `in_word` is used.
  };

  // `spellings` has each token's text, with spaces between words. `words` may be null. With a
  // `folding`, the tokens are as the model writes them, and the words and phrases are folded.
  // `token_bonuses` is empty, or has what each token adds wherever it occurs.
  Fusion(std::vector<std::string> spellings, std::shared_ptr<const WordScores> words,
         const std::vector<PhraseScores::Phrase>& phrases,
         std::shared_ptr<const Folding> folding = nullptr, std::vector<float> token_bonuses = {},
         TokenScores tokens = {});

  int32_t vocabulary() const { return spellings_.size(); }
  bool is_empty() const { return is_empty_; }
  bool has_words() const { return words_ != nullptr; }
  bool has_token_ngrams() const { return tokens_.model != nullptr; }
  bool is_folded() const { return folding_ != nullptr; }
  // Returns how far below a frame's best log probability a token is still worth trying.
  float margin() const { return 16 + phrases_.largest_bonus(); }
  // Returns how far behind the best hypothesis another may still catch up, given a language model.
  float reach() const;

  State Start() const;
  // Moves `state` on by a token, and returns the change in the score.
  float Extend(State& state, int32_t token) const;
  // Returns, for each token, a quick upper bound on what Extend returns.
  std::vector<float> BonusBounds(const State& state) const;
  float Finish(State state) const;
  // Returns a hash that two states share if every text that may follow scores alike after both.
  uint64_t Future(const State& state) const;
  float HotwordLookahead(const State& state) const { return -phrases_.Finish(state.phrases); }

 private:
  float Read(State& state, char byte) const;
  // Fill `first_bytes_` and `extra_bounds_` for one more token, without and with a folding.
  void AddBound(const std::string& spelling);
  void AddFoldedBound(const std::string& spelling);
  std::vector<float> FoldedBounds(const State& state) const;

  const std::vector<std::string> spellings_;
  const std::shared_ptr<const WordScores> words_;
  const TokenScores tokens_;
  const PhraseScores phrases_;
  const bool is_empty_;
  const std::shared_ptr<const Folding> folding_;
  std::vector<float> token_bonuses_;
  // By token: the most that its bytes add, beyond what its first byte tells, if no hotword is under
  // way before them. Without a folding, that byte only says where the token has a space.
  std::vector<float> extra_bounds_;
  std::vector<uint8_t> first_bytes_;
};

}  // namespace asrkit
