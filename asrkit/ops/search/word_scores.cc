#include "word_scores.h"

#include <algorithm>
#include <utility>

namespace asrkit {
namespace {

constexpr float kLn10 = 2.302585093f;
// An unknown word also pays for each letter. Otherwise a long one would be cheaper than a sentence.
constexpr float kLog10PerLetter = -1;
// Most language models spell numbers out. That is no reason for a recogniser to avoid its digits.
constexpr float kLog10OfNumber = -4;
constexpr int kMostVariants = 8;         // Of a spelling: "The", "the," and so on, or homophones.
constexpr float kOutsideLexicon = -100;  // Nats, at any weight.
constexpr float kLeastRivalGap = -3;     // In log10.

uint32_t BitOf(uint8_t byte) { return 1u << byte % 32; }

float Log10Sum(float a, float b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b) * kLn10)) / kLn10;
}

}  // namespace

WordScores::WordScores(std::shared_ptr<const Ngram> model, float weight, float word_bonus,
                       Text text)
    : model_(std::move(model)), weight_(weight * kLn10), word_bonus_(word_bonus), text_(text) {
  for (Node word = 1; word < model_->words.size(); ++word) {
    if (!model_->IsSpecial(word)) rarest_ = std::min(rarest_, model_->Unigram(word));
  }
}

WordScores::WordScores(std::shared_ptr<const Ngram> model,
                       const std::vector<std::string>& spellings,
                       const std::vector<std::string>& extra, float weight, float word_bonus,
                       bool is_folded)
    : WordScores(std::move(model), weight, word_bonus, is_folded ? Text::kFolded : Text::kPlain) {
  if (spellings.size() != model_->words.size()) {
    throw std::invalid_argument("there must be a spelling for each word");
  }
  trie_.Reserve(3 * spellings.size());
  for (Node word = 1; word < spellings.size(); ++word) {
    if (!model_->IsSpecial(word) && !spellings[word].empty()) Add({spellings[word], word, 0});
  }
  for (const std::string& spelling : extra) Add({spelling, model_->unknown, 0});
  EstimatePrefixes();
}

WordScores::WordScores(std::shared_ptr<const Ngram> model,
                       const std::vector<Pronunciation>& lexicon, float weight, float word_bonus)
    : WordScores(std::move(model), weight, word_bonus, Text::kPhones) {
  for (const Pronunciation& each : lexicon) Add(each);
  EstimatePrefixes();
}

void WordScores::Add(const Pronunciation& pronunciation) {
  const auto& [spelling, word, log10_probability] = pronunciation;
  Node node = kRoot;
  for (const uint8_t byte : spelling) node = trie_.Add(node, byte);
  prefixes_.resize(trie_.size());
  Prefix& prefix = prefixes_[node];
  if (word == model_->unknown && prefix.variant && text_ != Text::kPhones) return;
  const float score = Unigram(word) + log10_probability;
  prefix.estimate = Log10Sum(prefix.estimate, score);
  variants_.push_back({word, log10_probability, 0});
  uint32_t* place = &prefix.variant;
  for (int rank = 0; rank < kMostVariants; ++rank, place = &variants_[*place].next) {
    const Variant& other = variants_[*place];
    if (*place && Unigram(other.word) + other.log10_probability >= score) continue;
    variants_.back().next = std::exchange(*place, variants_.size() - 1);
    break;
  }
}

void WordScores::EstimatePrefixes() {
  for (Node node = trie_.size() - 1; node != kRoot; --node) {  // A parent is older than its child.
    Prefix& parent = prefixes_[trie_.Parent(node)];
    parent.estimate = Log10Sum(parent.estimate, prefixes_[node].estimate);
    parent.next_bytes |= BitOf(trie_.Label(node));
  }
  for (Prefix& each : prefixes_) each.estimate = std::clamp(each.estimate, -1e9f, 0.f);
}

float WordScores::Unigram(Node word) const {
  return word == model_->unknown ? rarest_ : model_->Unigram(word);
}

float WordScores::Score(Node& history, Node word) const {
  const float score = model_->Score(history, word);
  history = model_->Shortened(history);
  return word == model_->unknown ? rarest_ : score;
}

float WordScores::Read(State& state, char byte) const {
  const float previous_lookahead = state.lookahead;
  if (byte == ' ') {
    const float score = EndWord(state);
    state = {state.history, kRoot, 0, 0, state.rival, state.rival_gap};
    return score + word_bonus_ - previous_lookahead;
  }
  if (state.letters == 0) state.is_number = text_ == Text::kFolded && byte >= '0' && byte <= '9';
  if (state.spelled != kRoot || state.letters == 0) {
    const bool may_go_on = prefixes_[state.spelled].next_bytes & BitOf(byte);
    state.spelled = may_go_on ? trie_.Child(state.spelled, static_cast<uint8_t>(byte)) : kRoot;
  }
  state.letters += (byte & 0xc0) != 0x80;  // The first byte of a UTF-8 character.
  const float estimate =
      state.spelled != kRoot ? weight_ * prefixes_[state.spelled].estimate : UnknownEstimate(state);
  state.lookahead = estimate + word_bonus_;
  return state.lookahead - previous_lookahead;
}

float WordScores::EndWord(State& state) const {
  uint32_t variant = state.spelled == kRoot ? 0 : prefixes_[state.spelled].variant;
  if (!variant) {
    const float score = model_->Score(state.history, model_->unknown);
    state.history = model_->Shortened(state.history);
    state.rival = kRoot, state.rival_gap = -INFINITY;
    if (state.is_number || text_ == Text::kPhones) return UnknownEstimate(state);
    return weight_ * (score + kLog10PerLetter * state.letters);
  }
  if (text_ == Text::kPhones) return EndHomophones(state, variant);
  const Node before = state.history;
  float best = -INFINITY;
  const int most = text_ == Text::kFolded ? kMostVariants : 1;
  for (int rank = 0; variant && rank < most; ++rank, variant = variants_[variant].next) {
    Node history = before;
    const float score = Score(history, variants_[variant].word);
    if (score > best) best = score, state.history = history;
  }
  return weight_ * best;
}

float WordScores::EndHomophones(State& state, uint32_t variant) const {
  using Reading = std::pair<float, Node>;  // A score, and a history.
  Reading best = {-INFINITY, kRoot}, second = best;
  for (int rank = 0; variant && rank < kMostVariants; ++rank, variant = variants_[variant].next) {
    for (Reading each : {Reading(0, state.history), Reading(state.rival_gap, state.rival)}) {
      if (each.first < kLeastRivalGap) continue;
      const float score = Score(each.second, variants_[variant].word);
      each.first += score + variants_[variant].log10_probability;
      if (each.first > best.first) std::swap(each, best);
      if (each.second != best.second) {
        if (each.first > second.first || second.second == best.second) second = each;
      }
    }
  }
  const float gap = second.first - best.first;
  const bool has_rival = gap >= kLeastRivalGap && second.second != best.second;
  state.history = best.second;
  state.rival = has_rival ? second.second : kRoot, state.rival_gap = has_rival ? gap : -INFINITY;
  return weight_ * best.first;
}

float WordScores::UnknownEstimate(const State& state) const {
  if (text_ == Text::kPhones) return kOutsideLexicon;
  if (state.is_number) return weight_ * std::max(rarest_, kLog10OfNumber);
  return weight_ * (model_->Unigram(model_->unknown) + kLog10PerLetter * state.letters);
}

float WordScores::MaxLetterBonus(const State& state) const {
  float estimate = UnknownEstimate(state);
  if (text_ == Text::kFolded && state.letters == 0) {
    estimate = std::max(estimate, weight_ * kLog10OfNumber);
  }
  if (state.spelled != kRoot || state.letters == 0) {
    estimate = std::max(estimate, weight_ * prefixes_[state.spelled].estimate);
  }
  return std::max(estimate + word_bonus_ - state.lookahead, 0.f);
}

float WordScores::Finish(State state) const {
  const float rival = state.rival_gap + model_->Score(state.rival, model_->end);
  return weight_ * std::max(model_->Score(state.history, model_->end), rival);
}

uint64_t WordScores::Future(const State& state) const {
  // Once no known word starts so, more letters cost the same however many came before.
  const uint64_t kind = (state.letters > 0) + 2 * state.is_number;
  return MixBits(MixBits(uint64_t{state.history} << 32 | state.spelled) + (kind << 32) +
                 state.rival);
}

}  // namespace asrkit
