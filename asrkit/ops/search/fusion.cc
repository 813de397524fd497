#include "fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace asrkit {
namespace {

constexpr float kLn10 = 2.302585093f;
// An unknown word also pays for each letter. Otherwise a long one would be cheaper than a sentence.
constexpr float kLog10PerLetter = -1;
// Most language models spell numbers out. That is no reason for a recogniser to avoid its digits.
constexpr float kLog10OfNumber = -4;
constexpr int kMostVariants = 8;  // Of a word in case and punctuation: "The", "the," and so on.
constexpr float kRoundingRoom = 1e-3;  // A bound adds the same terms as Extend, in another order.

}  // namespace

WordScores::WordScores(std::shared_ptr<const Ngram> model,
                       const std::vector<std::string>& spellings,
                       const std::vector<std::string>& extra, float weight, float word_bonus,
                       bool is_folded)
    : model_(std::move(model)),
      weight_(weight * kLn10),
      word_bonus_(word_bonus),
      is_folded_(is_folded),
      next_variant_(spellings.size(), kRoot) {
  if (spellings.size() != model_->words.size()) {
    throw std::invalid_argument("there must be a spelling for each word");
  }
  for (Node word = 1; word < spellings.size(); ++word) {
    if (word == model_->start || word == model_->end || word == model_->unknown) continue;
    const float unigram = model_->Unigram(word);
    rarest_ = std::min(rarest_, unigram);
    if (spellings[word].empty()) continue;
    Node* place = &Add(spellings[word], unigram).word;
    for (int rank = 0; rank < kMostVariants; ++rank, place = &next_variant_[*place]) {
      if (*place != kRoot && model_->Unigram(*place) >= unigram) continue;
      next_variant_[word] = std::exchange(*place, word);
      break;
    }
  }
  for (const std::string& spelling : extra) {
    Node& spelled_word = Add(spelling, rarest_).word;
    if (spelled_word == kRoot) spelled_word = model_->unknown;
  }
}

WordScores::Prefix& WordScores::Add(const std::string& spelling, float unigram) {
  Node node = kRoot;
  prefixes_.resize(trie_.size() + spelling.size());
  prefixes_[kRoot].best = std::max(prefixes_[kRoot].best, unigram);
  for (const uint8_t byte : spelling) {
    node = trie_.Add(node, byte);
    prefixes_[node].best = std::max(prefixes_[node].best, unigram);
  }
  return prefixes_[node];
}

float WordScores::Read(State& state, char byte) const {
  const float previous_lookahead = state.lookahead;
  if (byte == ' ') {
    const float score = EndWord(state);
    state = {state.history};
    return weight_ * score + word_bonus_ - previous_lookahead;
  }
  if (state.letters == 0) state.is_number = is_folded_ && byte >= '0' && byte <= '9';
  if (state.spelled != kRoot || state.letters == 0) {
    state.spelled = trie_.Child(state.spelled, static_cast<uint8_t>(byte));
  }
  state.letters += (byte & 0xc0) != 0x80;  // The first byte of a UTF-8 character.
  const float estimate =
      state.spelled != kRoot ? prefixes_[state.spelled].best : UnknownEstimate(state);
  state.lookahead = weight_ * estimate + word_bonus_;
  return state.lookahead - previous_lookahead;
}

float WordScores::EndWord(State& state) const {
  const Node before = state.history;
  Node word = state.spelled == kRoot ? kRoot : prefixes_[state.spelled].word;
  float score = model_->Score(state.history, word == kRoot ? model_->unknown : word);
  if (word == kRoot) {
    return state.is_number ? UnknownEstimate(state) : score + kLog10PerLetter * state.letters;
  }
  if (word == model_->unknown) return rarest_;
  for (int rank = 1; is_folded_ && rank < kMostVariants; ++rank) {
    if ((word = next_variant_[word]) == kRoot) break;
    Node history = before;
    const float other = model_->Score(history, word);
    if (other > score) score = other, state.history = history;
  }
  return score;
}

float WordScores::UnknownEstimate(const State& state) const {
  if (state.is_number) return std::max(rarest_, kLog10OfNumber);
  return model_->Unigram(model_->unknown) + kLog10PerLetter * state.letters;
}

float WordScores::MaxLetterBonus(const State& state) const {
  float estimate = UnknownEstimate(state);
  if (is_folded_ && state.letters == 0) estimate = std::max(estimate, kLog10OfNumber);
  if (state.spelled != kRoot || state.letters == 0) {
    estimate = std::max(estimate, prefixes_[state.spelled].best);
  }
  return std::max(weight_ * estimate + word_bonus_ - state.lookahead, 0.f);
}

float WordScores::Finish(State state) const {
  return weight_ * model_->Score(state.history, model_->end);
}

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
               std::shared_ptr<const Folding> folding)
    : spellings_(std::move(spellings)),
      words_(std::move(words)),
      phrases_(phrases),
      is_empty_(!words_ && phrases.empty()),
      folding_(is_empty_ ? nullptr : std::move(folding)) {
  for (const std::string& each : spellings_) {
    if (folding_) {
      AddFoldedBound(each);
      continue;
    }
    const bool is_bounded = phrases.empty() && (!words_ || each.find(' ') == each.npos);
    extra_bounds_.push_back(is_bounded ? 0 : INFINITY);
  }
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

float Fusion::Extend(State& state, int32_t token) const {
  float score = 0;
  if (is_empty_) return score;
  for (const char byte : spellings_[token]) score += Read(state, byte);
  return score;
}

std::vector<float> Fusion::BonusBounds(const State& state) const {
  if (folding_) return FoldedBounds(state);
  std::vector<float> bounds = extra_bounds_;
  const float letters = words_ ? words_->MaxLetterBonus(state.words) : 0;
  for (float& each : bounds) each += letters;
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

float Fusion::Finish(State state) const {
  const float last_word = Read(state, ' ');
  return last_word + (words_ ? words_->Finish(state.words) : 0) + phrases_.Finish(state.phrases);
}

}  // namespace asrkit
