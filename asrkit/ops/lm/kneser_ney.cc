// All that an n-gram's probability needs, but for the unigrams and the discounts, comes from the
// n-grams with the same last word in their history. So the text's n-grams go to a scratch file, in
// parts by that word. A first pass sorts each part and counts, and a second makes the model.
#include "kneser_ney.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "files.h"

namespace asrkit {

TextWords::TextWords() {
  for (const char* each : {"<unk>", "<s>", "</s>"}) table.Add(each);
  counts.resize(table.size()), is_essential.resize(table.size());
}

void TextWords::Limit(size_t most) {
  std::vector<Node> ranked(table.size() - kEnd - 1);
  std::iota(ranked.begin(), ranked.end(), kEnd + 1);
  const auto rank = [&](Node x) { return std::pair(bool{is_essential[x]}, counts[x]); };
  std::stable_sort(ranked.begin(), ranked.end(), [&](Node a, Node b) { return rank(a) > rank(b); });
  is_dropped.assign(table.size(), false);
  for (size_t place = most; place < ranked.size(); ++place) is_dropped[ranked[place]] = true;
}

void Text::Add(std::string_view lines) {
  std::vector<Node> ids;
  for (size_t first = 0, at = 0; at < lines.size(); ++at) {
    if (lines[at] != ' ' && lines[at] != '\n') continue;
    const Node word = at > first ? words->table.Add(lines.substr(first, at - first)) : kRoot;
    if (word == words->counts.size()) words->counts.push_back(0), words->is_essential.push_back(0);
    if (word != kRoot && word != TextWords::kStart && word != TextWords::kEnd) {
      ids.push_back(word), ++words->counts[word];
      if (is_essential) words->is_essential[word] = true;
    }
    if (lines[at] == '\n' && !ids.empty() && ids.back() != TextWords::kEnd) {
      ids.push_back(TextWords::kEnd);
    }
    first = at + 1;
  }
  WriteAt(descriptor, ids.data(), ids.size(), size * sizeof(Node));
  size += ids.size();
}

namespace {

constexpr size_t kMostOrder = 6, kReadWords = 1 << 20, kBufferedRows = 1 << 10;
constexpr float kNever = -99;  // The score of <s>.

using Discounts = std::array<double, 4>;  // For a count of 0, 1, 2, and 3 or more.
using CountsOfCounts = std::array<uint64_t, 6>;

Discounts DiscountsFor(const CountsOfCounts& seen) {
  const Discounts usual = {0, 0.5, 1, 1.5};  // For a text too small to estimate them from.
  if (!seen[1] || !seen[2] || !seen[3]) return usual;
  Discounts discounts = {};
  const double y = seen[1] / (seen[1] + 2. * seen[2]);
  for (int k = 1; k <= 3; ++k) {
    if ((discounts[k] = k - (k + 1) * y * seen[k + 1] / seen[k]) <= 0) return usual;
  }
  return discounts;
}

template <size_t kWidth>
void SortRows(std::vector<Node>& rows) {
  auto* const first = reinterpret_cast<std::array<Node, kWidth>*>(rows.data());
  std::sort(first, first + rows.size() / kWidth, [](const auto& a, const auto& b) {
    return std::lexicographical_compare(a.begin(), a.end() - 1, b.begin(), b.end() - 1);
  });
}

// A row is one word of the text: its history from the latest word back, with kRoot before <s>, and
// then the word. So in sorted rows, those of any history are together.
class Estimator {
 public:
  Estimator(const Text& text, const Estimation& estimation)
      : text_(text), options_(estimation), order_(estimation.thresholds.size()) {
    const TextWords& known = *text.words;
    for (Node word = 1; word < known.table.size(); ++word) {
      const bool is_dropped = word < known.is_dropped.size() && known.is_dropped[word];
      const Node id =
          is_dropped ? TextWords::kUnknown : model_->words.Add(known.table.spellings()[word]);
      ids_.push_back(id), model_->Add(kRoot, id);
    }
    model_->FindSpecialWords();
    followers_.assign(order_, std::vector<Follower>(model_->words.size()));
  }

  std::shared_ptr<Ngram> Run() {
    if (order_ == 1) {
      ForWords([&](Node word) { ++followers_[0][word].adjusted; });
    } else {
      WriteParts();
    }
    Pass(false);
    EstimateUnigrams();
    for (size_t length = 1; length < order_; ++length)
      discounts_[length] = DiscountsFor(seen_[length]);
    model_->Reserve(model_->trie.size() + kept_);
    Pass(true);
    return model_;
  }

 private:
  // A word after the history that is being visited.
  struct Follower {
    uint64_t count = 0;
    uint64_t adjusted = 0;  // Below the highest order: how many longer histories it has followed.
    const Node* last_group = nullptr;  // The first row of the latest of those.
    double probability = 0;
    Node node = kRoot;
  };

  template <class Visit>
  void ForWords(Visit visit) const {
    std::vector<Node> words;
    for (uint64_t done = 0; done < text_.size; done += words.size(), options_.poll()) {
      words.resize(std::min<uint64_t>(kReadWords, text_.size - done));
      ReadAt(text_.descriptor, words.data(), words.size(), done * sizeof(Node));
      for (const Node word : words) visit(ids_[word - 1]);
    }
  }

  void WriteParts() {
    // Each word begins as many histories as it has occurrences, and <s> as many as </s> has.
    std::vector<uint64_t> counts(model_->words.size(), 0);
    ForWords([&](Node word) { ++counts[word == TextWords::kEnd ? TextWords::kStart : word]; });
    std::vector<uint32_t> part_of;
    for (const uint64_t count : counts) {
      const uint64_t size = bounds_.back() - bounds_.rbegin()[1];
      if (size && size + count > options_.part_size) bounds_.push_back(bounds_.back());
      bounds_.back() += count, part_of.push_back(bounds_.size() - 2);
    }
    std::vector<uint64_t> written = bounds_;
    std::vector<std::vector<Node>> buffers(bounds_.size() - 1);
    const auto flush = [&](size_t part) {
      std::vector<Node>& rows = buffers[part];
      WriteAt(options_.descriptor, rows.data(), rows.size(), written[part] * order_ * sizeof(Node));
      written[part] += rows.size() / order_, rows.clear();
    };
    std::array<Node, kMostOrder> history = {TextWords::kStart};
    ForWords([&](Node word) {
      std::vector<Node>& rows = buffers[part_of[history[0]]];
      rows.insert(rows.end(), history.begin(), history.begin() + order_ - 1), rows.push_back(word);
      if (rows.size() == kBufferedRows * order_) flush(part_of[history[0]]);
      std::copy_backward(history.begin(), history.end() - 1, history.end()), history[0] = word;
      if (word == TextWords::kEnd) history = {TextWords::kStart};
    });
    for (size_t part = 0; part < buffers.size(); ++part) flush(part);
  }

  void Pass(bool is_second) {
    constexpr std::array sorts = {SortRows<2>, SortRows<3>, SortRows<4>, SortRows<5>, SortRows<6>};
    is_second_ = is_second;
    for (size_t part = 0; order_ > 1 && part + 1 < bounds_.size(); ++part, options_.poll()) {
      std::vector<Node> rows((bounds_[part + 1] - bounds_[part]) * order_);
      const uint64_t offset = bounds_[part] * order_ * sizeof(Node);
      ReadAt(options_.descriptor, rows.data(), rows.size(), offset);
      if (!is_second) {
        sorts[order_ - 2](rows);
        WriteAt(options_.descriptor, rows.data(), rows.size(), offset);
      }
      VisitLonger(0, rows.data(), rows.data() + rows.size());
    }
  }

  // Visits each history of `length` + 1 words in some rows, which share one of `length`.
  void VisitLonger(size_t length, const Node* first, const Node* last) {
    for (const Node* row = first; first < last; first = row) {
      while (row < last && row[length] == first[length]) row += order_;
      Visit(length + 1, first, row);
    }
  }

  void Visit(size_t length, const Node* first, const Node* last) {
    const bool is_longest = length + 1 == order_ || first[length - 1] == TextWords::kStart;
    std::vector<Follower>& followers = followers_[length];
    std::vector<Node>& words = present_[length];
    words.clear();
    for (const Node *row = first, *group = first; row < last; row += order_) {
      if (is_longest || row[length] != group[length]) group = row;
      Follower& each = followers[row[order_ - 1]];
      if (each.count++ == 0) words.push_back(row[order_ - 1]);
      each.adjusted += each.last_group != group, each.last_group = group;
    }
    if (is_second_) {
      AddNgrams(length, first);
    } else {
      for (const Node word : words) {
        ++seen_[length][std::min<uint64_t>(followers[word].adjusted, 5)];
        kept_ += followers[word].count > options_.thresholds[length];
        followers_[0][word].adjusted += length == 1;
      }
    }
    if (!is_longest) VisitLonger(length, first, last);
    for (const Node word : words) followers[word] = {};
  }

  // Lists the followers of the history in `row` that are not pruned.
  void AddNgrams(size_t length, const Node* row) {
    const Discounts& discounts = discounts_[length];
    double total = 0, spare = 0;  // All of a pruned word's count goes to the shorter history.
    bool keeps_any = false;
    for (const Node word : present_[length]) {
      const Follower& each = followers_[length][word];
      const bool is_kept = each.count > options_.thresholds[length];
      total += each.adjusted, keeps_any |= is_kept;
      spare += is_kept ? discounts[std::min<uint64_t>(each.adjusted, 3)] : each.adjusted;
    }
    if (!keeps_any) return;
    Node history = row[length - 1];  // Its own score may come in a later part.
    for (size_t place = length - 1; place-- > 0;) history = model_->Add(history, row[place]);
    for (const Node word : present_[length]) model_->trie.Prefetch(history, word);
    std::vector<Ngram::Entry>& entries = model_->entries.own;
    entries[history].backoff = std::log10(spare / total);
    for (const Node word : present_[length]) {
      Follower &each = followers_[length][word], &shorter = followers_[length - 1][word];
      if (each.count <= options_.thresholds[length]) continue;
      const double own = each.adjusted - discounts[std::min<uint64_t>(each.adjusted, 3)];
      each.probability = (own + spare * shorter.probability) / total;
      each.node = model_->Add(history, word);
      entries[each.node].score = std::log10(each.probability);
      entries[each.node].suffix = shorter.node;
    }
  }

  void EstimateUnigrams() {
    std::vector<Follower>& words = followers_[0];
    for (const Follower& each : words) ++seen_[0][std::min<uint64_t>(each.adjusted, 5)];
    const Discounts discounts = DiscountsFor(seen_[0]);
    const auto discount = [&](const Follower& x) {
      return discounts[std::min<uint64_t>(x.adjusted, 3)];
    };
    double total = 0, spare = 0;
    for (const Follower& each : words) total += each.adjusted, spare += discount(each);
    for (Node word = 1; word < words.size(); ++word) {
      Follower& each = words[word];
      each.probability = (each.adjusted - discount(each) + spare / (words.size() - 2)) / total;
      each.node = word;
      model_->entries.own[word].score =
          word == model_->start ? kNever : std::log10(each.probability);
    }
  }

  const Text& text_;
  const Estimation& options_;
  const size_t order_;
  const std::shared_ptr<Ngram> model_ = std::make_shared<Ngram>();
  std::vector<Node> ids_;                  // In the model, of the text's words from 1.
  std::vector<uint64_t> bounds_ = {0, 0};  // Of the parts, in rows.
  bool is_second_ = false;
  uint64_t kept_ = 0;
  // By the length of the history:
  std::vector<std::vector<Follower>> followers_;       // And then by word.
  std::array<std::vector<Node>, kMostOrder> present_;  // The words among those that have a count.
  std::array<CountsOfCounts, kMostOrder> seen_ = {};
  std::array<Discounts, kMostOrder> discounts_ = {};
};

}  // namespace

std::shared_ptr<Ngram> Estimate(const Text& text, const Estimation& estimation) {
  const std::vector<uint64_t>& thresholds = estimation.thresholds;
  if (!text.size || thresholds.empty() || thresholds.size() > kMostOrder || thresholds[0] ||
      !std::is_sorted(thresholds.begin(), thresholds.end())) {
    throw std::invalid_argument("there must be words, and 1 to 6 thresholds that rise from 0");
  }
  return Estimator(text, estimation).Run();
}

}  // namespace asrkit
