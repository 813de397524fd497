#include "arpa.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace asrkit {
namespace {

constexpr size_t kLongestLine = 1 << 20, kPieceSize = 1 << 20;
constexpr float kMinScore = -100;  // What KenLM gives <unk> in a model that lacks it.

template <class T>
bool Parse(std::string_view text, T& value) {
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  return fault == std::errc() && end == text.data() + text.size();
}

std::string Quoted(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 60);
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;  // A whole UTF-8 character.
  return "'" + std::string(text.substr(0, size)) + (size < text.size() ? "...'" : "'");
}

bool IsSpace(char each) { return each == ' ' || each == '\t' || each == '\r'; }

// Appends a number with six decimals, several times as fast as printf.
void AppendNumber(float number, std::string& text) {
  const long long millionths = std::llround(std::abs(double{number}) * 1e6);
  char digits[32];
  if (number < 0 && millionths) text += '-';
  text.append(digits, std::to_chars(digits, std::end(digits), millionths / 1000000).ptr);
  char* const end = std::to_chars(digits, std::end(digits), 1000000 + millionths % 1000000).ptr;
  digits[0] = '.';
  text.append(digits, end);
}

}  // namespace

void ArpaReader::Read(std::string_view text) {
  while (true) {
    const size_t end = text.find('\n');
    line_ += text.substr(0, end);
    if (line_.size() > kLongestLine) Fail("the line is over a megabyte long");
    if (end == text.npos) return;
    ReadLine();
    line_.clear();
    ++line_number_;
    text.remove_prefix(end + 1);
  }
}

std::shared_ptr<Ngram> ArpaReader::Finish() {
  ReadLine();
  if (line_.empty() && line_number_ > 1) --line_number_;
  if (part_ == Part::kPreamble) Fail("there is no line \\data\\, so this is not an ARPA file");
  if (part_ != Part::kEnded) Fail("the file stops before \\end\\, so it may be cut short");
  return model_;
}

void ArpaReader::ReadLine() {
  fields_.clear();
  const std::string_view line = line_;
  for (size_t first = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size() && !IsSpace(line[at])) continue;
    if (at > first) fields_.push_back(line.substr(first, at - first));
    first = at + 1;
  }
  if (fields_.empty()) return;
  if (part_ == Part::kPreamble) {
    if (fields_.size() == 1 && fields_[0] == "\\data\\") part_ = Part::kCounts;
  } else if (part_ == Part::kEnded) {
    Fail("there is more text after \\end\\");
  } else if (fields_[0][0] == '\\') {
    ReadHeading();
  } else if (part_ == Part::kCounts) {
    ReadCount();
  } else {
    ReadNgram();
  }
}

void ArpaReader::ReadCount() {
  std::string joined;  // IRSTLM pads the numbers with spaces.
  for (const std::string_view field : fields_) joined += field;
  const std::string order = std::to_string(counts_.size() + 1), start = "ngram" + order + "=";
  if (joined.rfind(start, 0) != 0 || !Parse(joined.substr(start.size()), counts_.emplace_back())) {
    Fail("expected 'ngram " + order + "=COUNT', but found " + Quoted(line_));
  }
}

void ArpaReader::ReadHeading() {
  if (counts_.empty()) Fail("expected 'ngram 1=COUNT', but found " + Quoted(line_));
  if (order_ > 0 && seen_ != counts_[order_ - 1]) {
    Fail("the header promises " + std::to_string(counts_[order_ - 1]) + " " +
         std::to_string(order_) + "-grams, but there are " + std::to_string(seen_));
  }
  if (order_ == 1) {
    Ngram& model = *model_;
    model.FindSpecialWords();
    if (!model.start || !model.end) Fail("the 1-grams must include <s> and </s>");
    if (!model.unknown) model.unknown = AddWord("<unk>", kMinScore, 0);
  }
  const bool is_last = order_ == counts_.size();
  const std::string expected = is_last ? "\\end\\" : "\\" + std::to_string(++order_) + "-grams:";
  if (fields_.size() > 1 || fields_[0] != expected) {
    Fail("expected " + expected + ", but found " + Quoted(line_));
  }
  part_ = is_last ? Part::kEnded : Part::kNgrams;
  seen_ = 0;
}

void ArpaReader::ReadNgram() {
  if (fields_.size() != order_ + 1 && fields_.size() != order_ + 2) {
    Fail("a " + std::to_string(order_) + "-gram needs a score, " + std::to_string(order_) +
         " words and perhaps a back-off, but the line is " + Quoted(line_));
  }
  ++seen_;
  const float score = Number(fields_[0]);
  if (score > 0) Fail("a log probability cannot be above 0, but is " + Quoted(fields_[0]));
  float backoff = fields_.size() > order_ + 1 ? Number(fields_.back()) : 0;
  // The highest order has nothing longer to back off from, and a zero's sign is Ngram's to set.
  if (order_ == counts_.size() || backoff == 0) backoff = 0;
  Ngram& model = *model_;
  if (order_ == 1) {
    if (model.words.Find(fields_[1])) return NoteRepeat();
    AddWord(fields_[1], score, backoff);
    return;
  }
  if (const size_t size = model.trie.size(); size == model.entries.own.capacity()) {
    // The header is believed a part at a time, since it may be wrong.
    const double promised = std::accumulate(counts_.begin(), counts_.end(), 1.);
    model.Reserve(promised > size ? std::min(promised, 16. * size) : 2 * size);
  }
  Node context = kRoot, word = kRoot;
  for (size_t i = 1; i <= order_; ++i) {
    word = model.words.Find(fields_[i]);
    if (!word) Fail(Quoted(fields_[i]) + " is not among the 1-grams");
    if (i < order_ && !(context = i == 1 ? word : model.trie.Child(context, word))) {
      Fail("the first " + std::to_string(i) + " words of this n-gram are not listed as one");
    }
  }
  if (model.trie.Add(context, word) < model.entries.size()) return NoteRepeat();
  if (model.entries[context].backoff == 0) model.entries.own[context].backoff = -0.f;
  Node suffix = model.entries[context].suffix;
  model.Score(suffix, word);
  model.entries.own.push_back({score, backoff, suffix});
}

void ArpaReader::NoteRepeat() {
  if (repeats++ == 0) first_repeat_line = line_number_;
}

float ArpaReader::Number(std::string_view field) const {
  double value = 0;
  if (!Parse(field, value) || !(value < 1e6)) Fail(Quoted(field) + " is not a log probability");
  return value < -1e6 ? kMinScore : value;
}

Node ArpaReader::AddWord(std::string_view spelling, float score, float backoff) {
  const Node word = model_->Add(kRoot, model_->words.Add(spelling));
  model_->entries.own[word] = {score, backoff, kRoot};
  return word;
}

void ArpaReader::Fail(const std::string& cause) const {
  throw std::invalid_argument(std::to_string(line_number_) + ": " + cause);
}

ArpaWriter::ArpaWriter(std::shared_ptr<const Ngram> model)
    : model_(std::move(model)), orders_(model_->Orders()) {
  counts.resize(*std::max_element(orders_.begin(), orders_.end()));
  for (Node node = 1; node < orders_.size(); ++node) ++counts[orders_[node] - 1];
}

std::string ArpaWriter::Next() {
  std::string text;
  if (order_ == 0) {
    text = "\\data\\\n";
    for (size_t order = 1; order <= counts.size(); ++order) {
      text += "ngram " + std::to_string(order) + "=" + std::to_string(counts[order - 1]) + "\n";
    }
    order_ = 1;
  }
  while (order_ <= counts.size() && text.size() < kPieceSize) {
    if (next_ == kRoot) text += "\n\\" + std::to_string(order_) + "-grams:\n";
    if (orders_[next_] == order_) {
      const Ngram::Entry& entry = model_->entries[next_];
      AppendNumber(std::min(entry.score, 0.f), text), AppendWords(next_, text);
      if (order_ < counts.size()) text += '\t', AppendNumber(entry.backoff, text);
      text += '\n';
    }
    if (++next_ < orders_.size()) continue;
    next_ = kRoot;
    if (++order_ > counts.size()) text += "\n\\end\\\n";
  }
  return text;
}

void ArpaWriter::AppendWords(Node node, std::string& text) const {
  const Node history = model_->trie.Parent(node);
  if (history != kRoot) AppendWords(history, text);
  text += history == kRoot ? '\t' : ' ';
  text += model_->words.spellings()[model_->trie.Label(node)];
}

}  // namespace asrkit
