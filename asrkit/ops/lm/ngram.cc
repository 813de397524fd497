#include "ngram.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "files.h"

namespace asrkit {
namespace {

// In the compiled form, each table is its number of items as a uint64, the items, and padding.
constexpr uint64_t Padded(uint64_t size) { return (size + 7) / 8 * 8; }

}  // namespace

size_t WordTable::SlotOf(std::string_view spelling) const {
  for (size_t slot = std::hash<std::string_view>()(spelling);; ++slot) {
    slot &= slots_.size() - 1;
    if (slots_[slot] == kRoot || spellings_[slots_[slot]] == spelling) return slot;
  }
}

Node WordTable::Add(std::string_view spelling) {
  if (2 * size() > slots_.size()) {
    slots_.assign(4 * slots_.size(), kRoot);
    for (Node word = 1; word < size(); ++word) slots_[SlotOf(spellings_[word])] = word;
  }
  Node& word = slots_[SlotOf(spelling)];
  if (word == kRoot) word = size(), spellings_.emplace_back(spelling);
  return word;
}

float Ngram::Score(Node& history, Node word) const {
  for (float backoff = 0;; history = entries[history].suffix) {
    if (const Node found = history == kRoot ? word : trie.Child(history, word)) {
      history = found;
      return backoff + entries[found].score;
    }
    backoff += entries[history].backoff;
  }
}

Node Ngram::Shortened(Node history) const {
  const auto is_idle = [](float backoff) { return backoff == 0 && !std::signbit(backoff); };
  while (history != kRoot && is_idle(entries[history].backoff)) history = entries[history].suffix;
  return history;
}

Node Ngram::Find(std::string_view spelling) const {
  const Node found = words.Find(spelling);
  return found == kRoot ? unknown : found;
}

std::vector<std::string> Ngram::TypicalWords(int count) const {
  std::vector<double> shares(words.size());
  for (Node word = 1; word < words.size(); ++word) {
    shares[word] = IsSpecial(word) ? 0 : std::pow(10., Unigram(word));
  }
  const double total = std::accumulate(shares.begin(), shares.end(), 0.);
  std::vector<std::string> found;
  double due = 0.5;
  for (Node word = 1; word < words.size() && total > 0; ++word) {
    due += count * shares[word] / total;
    for (; due >= 1; --due) found.push_back(words.spellings()[word]);
  }
  return found;
}

std::vector<uint8_t> Ngram::Orders() const {
  std::vector<uint8_t> orders(trie.size(), 0);
  for (Node node = 1; node < trie.size(); ++node) orders[node] = orders[trie.Parent(node)] + 1;
  return orders;
}

Node Ngram::Add(Node history, Node word) {
  const Node node = trie.Add(history, word);
  if (node == entries.size()) entries.own.push_back({0, 0, kRoot});
  return node;
}

void Ngram::Reserve(size_t count) { entries.Reserve(count + 1), trie.Reserve(count + 1); }

void Ngram::FindSpecialWords() {
  start = words.Find("<s>"), end = words.Find("</s>");
  unknown = words.Find(words.Find("<unk>") ? "<unk>" : "<UNK>");
}

void Ngram::Store(int descriptor) {
  Table<char> text;
  for (Node word = 1; word < words.size(); ++word) {
    const std::string line = words.spellings()[word] + '\n';
    text.own.insert(text.own.end(), line.begin(), line.end());
  }
  uint64_t offset = 0;
  const auto store = [&](const auto& table) {
    const uint64_t count = table.size();
    WriteAt(descriptor, &count, 1, offset);
    WriteAt(descriptor, &table[0], count, offset + 8);
    offset += 8 + Padded(count * sizeof(table[0]));
  };
  store(text), store(entries), trie.ForTables(store);
  WriteAt(descriptor, &offset, 1, offset);  // Shows that the file is whole.
}

std::shared_ptr<Ngram> Ngram::Map(int descriptor) {
  const off_t length = lseek(descriptor, 0, SEEK_END);
  if (length < 8 || length % 8) return nullptr;
  void* const address = mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  auto model = std::make_shared<Ngram>();
  model->mapping.reset(address, [length](void* each) { munmap(each, length); });
  const uint64_t *place = static_cast<uint64_t*>(address), *const last = place + length / 8 - 1;
  bool is_whole = *last == static_cast<uint64_t>(length - 8);
  const auto map = [&](auto& table) {
    is_whole &= place < last && *place <= 8 * (last - place - 1) / sizeof(table[0]);
    if (!is_whole) return;
    table.mapped_size = *place++;
    table.mapped = reinterpret_cast<decltype(table.mapped)>(place);
    place += Padded(table.size() * sizeof(table[0])) / 8;
  };
  Table<char> text;
  map(text), map(model->entries), model->trie.ForTables(map);
  if (!is_whole || place != last || model->entries.size() != model->trie.size()) return nullptr;
  const std::string_view lines(text.mapped, text.size());
  for (size_t at = 0, end; (end = lines.find('\n', at)) != lines.npos; at = end + 1) {
    model->words.Add(lines.substr(at, end - at));
  }
  model->FindSpecialWords();
  return model->start && model->end && model->unknown ? model : nullptr;
}

bool AreAlike(const Ngram& a, const Ngram& b) {
  if (a.trie.size() != b.trie.size()) return false;
  std::vector<Node> in_b(a.trie.size(), kRoot);
  for (Node node = 1; node < a.trie.size(); ++node) {
    const Node word = b.words.Find(a.words.spellings()[a.trie.Label(node)]);
    if (!(in_b[node] = b.trie.Child(in_b[a.trie.Parent(node)], word))) return false;
    const Ngram::Entry &ours = a.entries[node], &theirs = b.entries[in_b[node]];
    if (std::abs(ours.score - theirs.score) + std::abs(ours.backoff - theirs.backoff) > 1e-5) {
      return false;
    }
  }
  return true;
}

namespace {

// Lists the n-grams of `other` in `model` too, in a way that changes none of its probabilities.
void ListAlso(Ngram& model, const Ngram& other) {
  std::vector<Node> in_model(other.trie.size(), kRoot);
  model.Reserve(model.trie.size() + other.trie.size());
  for (Node node = 1; node < other.trie.size(); ++node) {
    const Node history = in_model[other.trie.Parent(node)], word = other.trie.Label(node);
    Node suffix = history;
    const float score = model.Score(suffix, word);
    in_model[node] = model.Add(history, word);
    if (in_model[node] != suffix) model.entries.own[in_model[node]] = {score, 0, suffix};
  }
}

// Sets the suffixes, and the back-off weights with which each history's probabilities add up to 1.
void Normalize(Ngram& model) {
  struct Unlisted {  // The probability of the words that a history does not list.
    double own = 1, by_suffix = 1;
  };
  std::vector<Ngram::Entry>& entries = model.entries.own;
  const std::vector<uint8_t> orders = model.Orders();
  std::vector<Unlisted> unlisted(orders.size());
  for (int order = 2, most = *std::max_element(orders.begin(), orders.end()); order <= most;
       ++order) {
    for (Node node = 1; node < orders.size(); ++node) {
      if (orders[node] != order) continue;
      const Node history = model.trie.Parent(node);
      Node suffix = entries[history].suffix;
      unlisted[history].by_suffix -= std::pow(10., model.Score(suffix, model.trie.Label(node)));
      unlisted[history].own -= std::pow(10., entries[node].score);
      entries[node].suffix = suffix;
    }
    for (Node node = 1; node < orders.size(); ++node) {
      if (orders[node] + 1 != order) continue;
      const auto [own, by_suffix] = unlisted[node];
      entries[node].backoff = std::log10(std::max(own, 1e-7) / std::max(by_suffix, 1e-7));
    }
  }
}

}  // namespace

void Mix(Ngram& model, const Ngram& other, double share) {
  if (model.mapping || model.words.spellings() != other.words.spellings()) {
    throw std::invalid_argument("only new models with the same words can be mixed");
  }
  ListAlso(model, other);
  {
    std::vector<Node> in_other(model.trie.size(), kRoot);
    for (Node node = 1; node < model.trie.size(); ++node) {
      in_other[node] = in_other[model.trie.Parent(node)];
      const double theirs = std::pow(10., other.Score(in_other[node], model.trie.Label(node)));
      float& score = model.entries.own[node].score;
      score = std::log10((1 - share) * std::pow(10., score) + share * theirs);
    }
  }
  Normalize(model);
}

}  // namespace asrkit
