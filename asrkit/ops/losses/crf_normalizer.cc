// The normaliser of CTC-CRF (Xiang and Ou 2019): the total weight of every path of tokens and
// blanks, where each text also has its probability under an n-gram model of tokens.
//
// A state of that model has two sums: of the paths that end in its token, and in a blank after it.
// They are probabilities, rescaled at every frame, and each SIMD lane holds one utterance.
#include <cmath>

#include "../simd.h"
#include "loss.h"

namespace asrkit {
namespace {

constexpr int kLanes = 8;
constexpr float kLeastLogProb = -30;   // So that no frame's total can vanish.
constexpr float kMostBackward = 1e20;  // Reached only in states whose forward sum has vanished.

// Unaligned, since it also stands for the floats of a tensor.
typedef float Lanes __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
struct Slot {
  Lanes x = {};
};

// The n-gram model, with its arcs in the order of their targets.
struct Graph {
  explicit Graph(const Call& call)
      : states(call.Size('S')),
        tokens(call.Input<int32_t>("tokens")),
        probabilities(call.Input<float>("probabilities")),
        firsts(states + 1),
        origins(call.Size('A')) {
    const int32_t *sources = call.Input<int32_t>("sources"),
                  *targets = call.Input<int32_t>("targets");
    const auto is_below = [](int64_t x, int64_t end) { return 0 <= x && x < end; };
    Require(states > 0, "the graph has no state to start in");
    for (int64_t s = 0; s < states; ++s) {
      Require(is_below(tokens[s], call.Size('V')), "state ", s, " has the token ", tokens[s]);
    }
    for (size_t arc = 0; arc < origins.size(); ++arc) {
      Require(is_below(sources[arc], states) && is_below(targets[arc], states) &&
                  (arc == 0 || targets[arc - 1] <= targets[arc]),
              "arc ", arc, " leaves the graph, or is out of order");
      ++firsts[targets[arc] + 1];
      origins[arc] = 2 * sources[arc] + (tokens[sources[arc]] == tokens[targets[arc]]);
    }
    for (int64_t s = 0; s < states; ++s) firsts[s + 1] += firsts[s];
  }

  const int64_t states;
  const int32_t* const tokens;
  const float* const probabilities;
  std::vector<int32_t> firsts;  // The arcs into state s are firsts[s] to firsts[s + 1].
  // Where an arc reads: 2 s has all of state s's paths, and 2 s + 1 those that end in a blank,
  // which alone may repeat its token.
  std::vector<int32_t> origins;
};

// Takes probabilities [frames, classes], and replaces them with posteriors, but for the blank's.
// Adds the log of the total weight to `log_totals`. `kept` is room for [frames, states].
ASRKIT_VECTORIZED void ForwardBackward(const Graph& graph, int64_t frames, int64_t classes,
                                       Slot* probs, Slot* kept, double* log_totals) {
  const int64_t states = graph.states;
  const int32_t *firsts = graph.firsts.data(), *origins = graph.origins.data();
  const int32_t* tokens = graph.tokens;
  const float* weights = graph.probabilities;
  std::vector<Slot> one(2 * states), other(2 * states), posteriors(classes);
  Slot *before = one.data(), *now = other.data();
  Lanes scale = Lanes{} + 1;
  before[0].x = before[1].x = scale;
  for (int64_t t = 0; t < frames; ++t, std::swap(before, now)) {
    Slot *emit = probs + t * classes, *in_token = kept + t * states;
    for (int64_t c = 0; c < classes; ++c) emit[c].x *= scale;
    Lanes total = {};
    for (int64_t s = 0; s < states; ++s) {
      Lanes sum = t ? in_token[s - states].x : Lanes{};
      for (int32_t arc = firsts[s]; arc < firsts[s + 1]; ++arc) {
        sum += weights[arc] * before[origins[arc]].x;
      }
      const Lanes token = sum * emit[tokens[s]].x, blank = before[2 * s].x * emit[kBlank].x;
      in_token[s].x = token, now[2 * s].x = token + blank, now[2 * s + 1].x = blank;
      total += token + blank;
    }
    scale = 1 / total;
    for (int lane = 0; lane < kLanes; ++lane) log_totals[lane] += std::log(total[lane]);
  }

  // Here 2 s is for the paths that go on from a token, and 2 s + 1 from a blank.
  Slot *after = before, *through_arcs = now;
  const Lanes most = Lanes{} + kMostBackward;
  std::fill_n(after, 2 * states, Slot{scale});
  std::fill_n(through_arcs, 2 * states, Slot{});
  for (int64_t t = frames - 1; t >= 0; --t) {
    Slot *emit = probs + t * classes, *in_token = kept + t * states;
    std::fill(posteriors.begin(), posteriors.end(), Slot{});
    for (int64_t s = 0; s < states; ++s) {
      posteriors[tokens[s]].x += in_token[s].x * after[2 * s].x;
      const Lanes entering = after[2 * s].x *= emit[tokens[s]].x;
      for (int32_t arc = firsts[s]; arc < firsts[s + 1]; ++arc) {
        through_arcs[origins[arc]].x += weights[arc] * entering;
      }
    }
    for (int64_t s = 0; s < states; ++s) {
      const Lanes either = through_arcs[2 * s].x + after[2 * s + 1].x * emit[kBlank].x;
      const Lanes token = either + after[2 * s].x, blank = either + through_arcs[2 * s + 1].x;
      after[2 * s].x = token > most ? most : token;
      after[2 * s + 1].x = blank > most ? most : blank;
      through_arcs[2 * s] = through_arcs[2 * s + 1] = {};
    }
    std::copy(posteriors.begin(), posteriors.end(), emit);
  }
}

class CrfNormalizer {
 public:
  static Signature Describe() {
    return {"AsrkitCrfNormalizer",
            {{"log_probs", "float", "BTV"},
             {"lengths", "int32", "B"},
             {"tokens", "int32", "S"},
             {"sources", "int32", "A"},
             {"targets", "int32", "A"},
             {"probabilities", "float", "A"}},
            // As an output, the scratch space is kept from one call to the next.
            {{"log_totals", "float", "B"},
             {"posteriors", "float", "BTV"},
             {"scratch", "float", "GTS8"}},
            {"threads: int"}};
  }

  explicit CrfNormalizer(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const Graph graph(call);
    const int64_t batch = call.Size('B'), time = call.Size('T'), classes = call.Size('V');
    const int64_t groups = (batch + kLanes - 1) / kLanes;
    const int32_t* lengths = call.Lengths("lengths", 'T');
    const float* log_probs = call.Input<float>("log_probs");
    call.SetSize('G', groups);
    Slot* scratch = reinterpret_cast<Slot*>(call.Output<float>("scratch"));
    float* log_totals = call.Output<float>("log_totals");
    float* posteriors = call.Output<float>("posteriors");
    std::fill_n(posteriors, batch * time * classes, 0.f);

    const int64_t cost = batch * time * (graph.states + call.Size('A'));
    ParallelFor(groups, cost, threads_, [&](int64_t group) {
      const int64_t first = group * kLanes, rows = std::min<int64_t>(kLanes, batch - first);
      const int64_t frames = *std::max_element(lengths + first, lengths + first + rows);
      std::vector<Slot> probs(frames * classes);
      for (int64_t t = 0; t < frames; ++t) probs[t * classes + kBlank].x += 1;  // For the padding.
      for (int64_t lane = 0; lane < rows; ++lane) {
        const float* in = log_probs + (first + lane) * time * classes;
        for (int64_t i = 0; i < lengths[first + lane] * classes; ++i) {
          probs[i].x[lane] = std::exp(std::max(in[i], kLeastLogProb));
        }
      }
      double sums[kLanes] = {};
      ForwardBackward(graph, frames, classes, probs.data(), scratch + group * time * graph.states,
                      sums);
      for (int64_t lane = 0; lane < rows; ++lane) {
        log_totals[first + lane] = sums[lane];
        float* out = posteriors + (first + lane) * time * classes;
        for (int64_t t = 0; t < lengths[first + lane]; ++t, out += classes) {
          out[kBlank] = 1;
          for (int64_t c = 1; c < classes; ++c)
            out[kBlank] -= out[c] = probs[t * classes + c].x[lane];
        }
      }
    });
  }

 private:
  const int threads_;
};

[[maybe_unused]] const bool registered = Register<CrfNormalizer>();

}  // namespace
}  // namespace asrkit
