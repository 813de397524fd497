// Takes the case and punctuation out of UTF-8 text as it is written, a byte at a time.
//
// It writes two texts, each with single spaces. A language model reads words: "Nelly's C++, 3-D"
// gives "nelly's c 3 d". Hotwords read finer parts, so that "nelly" is found in "Nelly's" and
// "C++" is not "C": "nelly ' s c + + 3 d".
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

namespace asrkit {

class Folding {
 public:
  // What a character is. _text/folding.py has the same numbers.
  enum Kind : char { kLetter, kChangedLetter, kGap, kApostrophe, kSymbol, kWordOfItsOwn };
  enum class Reader { kPhrases, kBoth };

  struct State {
    char32_t code = 0;  // The bits so far of a character that is split between tokens.
    uint8_t missing_bytes = 0;
    bool in_word = false;
    bool after_apostrophe = false;  // It is part of the word only if a letter follows.
  };

  // `kinds` is by code point, and later ones are letters. `changes` has each kChangedLetter's
  // UTF-8.
  Folding(std::string kinds, std::unordered_map<uint32_t, std::string> changes)
      : kinds_(std::move(kinds)), changes_(std::move(changes)) {}

  // Moves `state` on by a byte, and calls write(reader, byte) for each byte that comes of it.
  template <class Write>
  void Read(State& state, uint8_t byte, Write write) const {
    if ((byte & 0xc0) == 0x80) {
      if (state.missing_bytes == 0) return;  // Broken characters are passed over.
      state.code = state.code << 6 | (byte & 0x3f);
      --state.missing_bytes;
    } else {
      state.missing_bytes = (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
      state.code = state.missing_bytes ? byte & 0x3f >> state.missing_bytes : byte;
    }
    if (state.missing_bytes == 0) ReadCharacter(state, write);
  }

  // Returns a whole text as hotwords read it, or else as a language model does.
  std::string Fold(const std::string& text, bool for_phrases) const {
    std::string folded;
    State state;
    for (const char each : text + ' ') {
      Read(state, each, [&](Reader reader, char byte) {
        if (for_phrases || reader == Reader::kBoth) folded += byte;
      });
    }
    if (!folded.empty()) folded.pop_back();  // The last space.
    return folded;
  }

 private:
  template <class Write>
  void ReadCharacter(State& state, Write write) const {
    const char32_t code = state.code;
    const char kind = code < kinds_.size() ? kinds_[code] : char{kLetter};
    if (kind == kApostrophe) {
      state.after_apostrophe = state.in_word;
    } else if (kind == kLetter || kind == kChangedLetter) {
      const std::string letters = kind == kLetter ? Utf8(code) : changes_.at(code);
      if (letters.empty()) return;
      if (state.after_apostrophe) {
        write(Reader::kPhrases, ' '), write(Reader::kBoth, '\''), write(Reader::kPhrases, ' ');
      }
      for (const char byte : letters) write(Reader::kBoth, byte);
      state.in_word = true, state.after_apostrophe = false;
    } else {
      if (state.in_word) write(Reader::kBoth, ' ');
      state.in_word = state.after_apostrophe = false;
      if (kind == kGap) return;
      const Reader reader = kind == kSymbol ? Reader::kPhrases : Reader::kBoth;
      for (const char byte : Utf8(code) + ' ') write(reader, byte);
    }
  }

  static std::string Utf8(char32_t code) {
    if (code < 0x80) return std::string(1, code);
    const int more = 1 + (code >= 0x800) + (code >= 0x10000);
    std::string bytes(1, 0xff80 >> more | code >> 6 * more);
    for (int at = more - 1; at >= 0; --at) bytes += 0x80 | (code >> 6 * at & 0x3f);
    return bytes;
  }

  const std::string kinds_;
  const std::unordered_map<uint32_t, std::string> changes_;
};

}  // namespace asrkit
