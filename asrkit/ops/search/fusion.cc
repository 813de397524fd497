#include "fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace asrkit {
namespace {

constexpr float kLeastReach = 12, kReachInLog10 = 6;  // Nats, and a rare word's cost.
enum Space : uint8_t { kNoSpace, kSpaceFirst, kSpaceLast };
constexpr float kRoundingRoom = 1e-3;  // A bound adds the same terms as Extend, in another order.

}  // namespace

PhraseScores::PhraseScores(const std::vector<Phrase>& phrases) {
  struct Growing {
    std::string text;
    float bonus;
    Node node;
  };
  std::vector<Growing> growing;
  for (const auto& [text, bonus, is_unspaced] : phrases) {
    growing.push_back({is_unspaced ? text : ' ' + text + ' ', bonus, kRoot});
    largest_bonus_ = std::max(largest_bonus_, bonus);
  }
  // Breadth first, because a node inherits from its suffixes, which must be complete by then.
  for (size_t depth = 0; !growing.empty(); ++depth) {
    const Node first = trie_.size();
    for (auto& [text, bonus, node] : growing) {
      const Node suffix = node == kRoot ? kRoot : Next(prefixes_[node].suffix, text[depth]);
      node = trie_.Add(node, static_cast<uint8_t>(text[depth]));
      prefixes_.resize(trie_.size(), {suffix});
      Prefix& prefix = prefixes_[node];
      if (depth + 1 == text.size()) {
        prefix.match_bonus = std::max(prefix.match_bonus, bonus);
      } else {
        const size_t margin = text[0] == ' ';
        const float share = bonus * (depth + 1 - margin) / (text.size() - 2 * margin);
        prefix.lookahead = std::max(prefix.lookahead, share);
      }
    }
    for (Node node = first; node < trie_.size(); ++node) {
      Prefix& prefix = prefixes_[node];
      prefix.match_bonus += prefixes_[prefix.suffix].match_bonus;
      prefix.lookahead = std::max(prefix.lookahead, prefixes_[prefix.suffix].lookahead);
    }
    const auto is_whole = [&](const Growing& each) { return each.text.size() == depth + 1; };
    growing.erase(std::remove_if(growing.begin(), growing.end(), is_whole), growing.end());
  }
}

Node PhraseScores::Next(Node state, char byte) const {
  for (;; state = prefixes_[state].suffix) {
    const Node next = trie_.Child(state, static_cast<uint8_t>(byte));
    if (next != kRoot || state == kRoot) return next;
  }
}

float PhraseScores::Read(Node& state, char byte) const {
  if (largest_bonus_ == 0) return 0;
  const float previous_lookahead = prefixes_[state].lookahead;
  state = Next(state, byte);
  return prefixes_[state].match_bonus + prefixes_[state].lookahead - previous_lookahead;
}

Fusion::Fusion(std::vector<std::string> spellings, std::shared_ptr<const WordScores> words,
               const std::vector<PhraseScores::Phrase>& phrases,
               std::shared_ptr<const Folding> folding, std::vector<float> token_bonuses,
               TokenScores tokens)
    : spellings_(std::move(spellings)),
      words_(std::move(words)),
      tokens_(std::move(tokens)),
      phrases_(phrases),
      is_empty_(!words_ && !tokens_.model && phrases.empty()),
      folding_(!words_ && phrases.empty() ? nullptr : std::move(folding)),
      token_bonuses_(std::move(token_bonuses)) {
  if (tokens_.model && tokens_.words.size() != spellings_.size()) {
    throw std::invalid_argument("there must be a word for each token");
  }
  token_bonuses_.resize(spellings_.size());
  for (const std::string& each : spellings_) {
    folding_ ? AddFoldedBound(each) : AddBound(each);
    if (!folding_ && !phrases.empty()) extra_bounds_.back() = INFINITY;
    const float bonus = token_bonuses_[extra_bounds_.size() - 1];
    if (bonus) extra_bounds_.back() += bonus + kRoundingRoom;
  }
}

void Fusion::AddBound(const std::string& spelling) {
  const size_t space = words_ ? spelling.find(' ') : spelling.npos;
  first_bytes_.push_back(space == spelling.npos ? kNoSpace : space ? kSpaceLast : kSpaceFirst);
  float rest = 0;
  if (space != spelling.npos) {
    const bool is_at_edge = space == 0 || space + 1 == spelling.size();
    rest = is_at_edge && space == spelling.rfind(' ') ? kRoundingRoom : INFINITY;
  }
  WordScores::State word;
  for (size_t i = 1; space == 0 && rest < INFINITY && i < spelling.size(); ++i) {
    rest += words_->Read(word, spelling[i]);
  }
  extra_bounds_.push_back(rest);
}

void Fusion::AddFoldedBound(const std::string& spelling) {
  Folding::State text;
  text.in_word = true;
  WordScores::State word;
  Node phrase = kRoot;
  int first = -1;
  float rest = 0;
  for (const char each : spelling) {
    // What a token does after an apostrophe, or with part of a character, depends on the text
    // before.
    if (first < 0 && (text.after_apostrophe || (!text.missing_bytes && (each & 0xc0) == 0x80))) {
      rest = INFINITY;
    }
    folding_->Read(text, each, [&](Folding::Reader reader, char byte) {
      const float gain = phrases_.Read(phrase, byte);
      if (first < 0) {
        first = static_cast<uint8_t>(byte);
        return;
      }
      rest += gain;
      if (!words_ || reader == Folding::Reader::kPhrases) return;
      if (byte == ' ') {
        rest = INFINITY;  // A word's score depends on those before it.
      } else if (first == ' ') {
        rest += words_->Read(word, byte);
      }
    });
  }
  first_bytes_.push_back(std::max(first, 0));
  extra_bounds_.push_back(first < 0 ? INFINITY : rest + kRoundingRoom);
}

float Fusion::Read(State& state, char byte) const {
  if (folding_) {
    float score = 0;
    folding_->Read(state.text, byte, [&](Folding::Reader reader, char folded) {
      if (words_ && reader != Folding::Reader::kPhrases) score += words_->Read(state.words, folded);
      score += phrases_.Read(state.phrases, folded);
    });
    return score;
  }
  if (byte == ' ' && !state.text.in_word) return 0;
  state.text.in_word = byte != ' ';
  return (words_ ? words_->Read(state.words, byte) : 0) + phrases_.Read(state.phrases, byte);
}

Fusion::State Fusion::Start() const {
  return {words_ ? words_->Start() : WordScores::State{}, phrases_.Start(),
          tokens_.model ? tokens_.model->start : kRoot};
}

float Fusion::Extend(State& state, int32_t token) const {
  if (is_empty_) return 0;
  float score = token_bonuses_[token];
  if (tokens_.model) {
    score += tokens_.weight * tokens_.model->Score(state.tokens, tokens_.words[token]);
    state.tokens = tokens_.model->Shortened(state.tokens);
  }
  for (const char byte : spellings_[token]) score += Read(state, byte);
  return score;
}

std::vector<float> Fusion::BonusBounds(const State& state) const {
  if (folding_) return FoldedBounds(state);
  std::vector<float> bounds = extra_bounds_;
  if (!words_) return bounds;
  const float end = words_->MaxEndBonus(state.words);
  const float by_space[] = {words_->MaxLetterBonus(state.words), state.text.in_word ? end : 0, end};
  for (size_t token = 0; token < bounds.size(); ++token) {
    bounds[token] += by_space[first_bytes_[token]];
  }
  return bounds;
}

std::vector<float> Fusion::FoldedBounds(const State& state) const {
  std::vector<float> bounds(spellings_.size(), INFINITY);
  if (state.text.missing_bytes || state.text.after_apostrophe) return bounds;
  const float letters = words_ ? words_->MaxLetterBonus(state.words) : 0;
  std::array<float, 256> by_first_byte;
  for (int byte = 0; byte < 256; ++byte) {
    State next = state;
    Node usual = kRoot;
    phrases_.Read(usual, byte);
    const float gain = byte == ' ' ? Read(next, ' ') : phrases_.Read(next.phrases, byte) + letters;
    by_first_byte[byte] = next.phrases == usual ? gain : INFINITY;  // Else a hotword goes on.
  }
  for (size_t token = 0; token < bounds.size(); ++token) {
    bounds[token] = by_first_byte[first_bytes_[token]] + extra_bounds_[token];
  }
  return bounds;
}

float Fusion::reach() const {
  const float weight = words_ ? words_->weight() : tokens_.weight;
  return std::max(kLeastReach, kReachInLog10 * weight) + phrases_.largest_bonus();
}

uint64_t Fusion::Future(const State& state) const {
  const auto [code, missing_bytes, in_word, after_apostrophe] = state.text;
  const uint64_t text = (missing_bytes ? code << 4 : 0) | missing_bytes << 2 | in_word << 1;
  const uint64_t words = words_ ? words_->Future(state.words) : 0;
  const uint64_t tokens = tokens_.model ? MixBits(state.tokens) : 0;
  return MixBits(words + tokens + (uint64_t{state.phrases} << 32 | text | after_apostrophe));
}

float Fusion::Finish(State state) const {
  float score = Read(state, ' ');
  if (tokens_.model)
    score += tokens_.weight * tokens_.model->Score(state.tokens, tokens_.model->end);
  return score + (words_ ? words_->Finish(state.words) : 0) + phrases_.Finish(state.phrases);
}

}  // namespace asrkit
