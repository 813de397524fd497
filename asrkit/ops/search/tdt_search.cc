#include "tdt_search.h"

#include <unordered_set>
#include <utility>

namespace asrkit {
namespace {

// Alignments that hold less than e^-7 of their hypothesis's probability are not worth a joint.
constexpr double kNegligible = 7;
// An LSTM remembers every token, but hypotheses that agree on the last few are taken to be alike.
constexpr size_t kTokensThatMatter = 4;

int32_t ArgMax(const std::vector<float>& values) {
  return std::max_element(values.begin(), values.end()) - values.begin();
}

// Returns the frame in which a token ends. One without a duration still has its first frame.
int32_t LastFrame(int32_t first_frame, int32_t duration) {
  return first_frame + std::max(duration - 1, 0);
}

}  // namespace

void GreedyCursor::Step(const TdtScores& scores, int64_t max_tokens_per_frame, Tokens& tokens,
                        double& score) {
  const int32_t best = ArgMax(scores.tokens), duration = ArgMax(scores.token_durations);
  score += scores.tokens[best] + scores.token_durations[duration];
  if (best != kBlankToken) {
    tokens.push_back({best, frame, LastFrame(frame, duration), scores.tokens[best]});
    predictor = std::make_shared<PredictorState>(PredictorState{predictor, best});
  }
  if (duration > 0 || best == kBlankToken || ++tokens_in_frame == max_tokens_per_frame) {
    frame += std::max(duration, 1), tokens_in_frame = 0;
  }
}

std::vector<Result> SearchGreedily(const TdtModel& model, const std::vector<Matrix>& utterances,
                                   const ForbiddenTokens& forbidden, int threads) {
  for (const Matrix& each : utterances) {
    if (each.columns != model.dim()) throw std::invalid_argument("the frames have the wrong size");
  }
  std::vector<GreedyCursor> cursors(utterances.size());
  std::vector<Result> results(utterances.size(), {{}, 0});
  while (true) {
    std::vector<size_t> rows;
    std::vector<const float*> frames;
    std::vector<PredictorState*> states;
    for (size_t row = 0; row < utterances.size(); ++row) {
      if (cursors[row].frame >= utterances[row].rows) continue;
      rows.push_back(row);
      frames.push_back(utterances[row][cursors[row].frame]);
      states.push_back(cursors[row].predictor.get());
    }
    if (rows.empty()) break;
    model.Predict(states, threads);
    std::vector<TdtScores> scores = model.Join(frames, states, model.output, threads);
    for (size_t i = 0; i < rows.size(); ++i) {
      auto& [tokens, score] = results[rows[i]];
      forbidden.Apply(scores[i].tokens.data());
      cursors[rows[i]].Step(scores[i], model.max_tokens_per_frame, tokens, score);
    }
  }
  for (size_t row = 0; row < results.size(); ++row) {
    for (Token& each : results[row].tokens) {
      each.last_frame = std::min<int32_t>(each.last_frame, utterances[row].rows - 1);
    }
  }
  return results;
}

// The alignments of a hypothesis that are at the present frame.
struct TdtSearch::Departure {
  size_t index;  // In the beam.
  Arrival arrival;
  const TdtScores* scores;
};

struct TdtSearch::Extension {
  double Score() const { return acoustic + prefix.bonus; }

  Prefix prefix;
  double acoustic;
  const Departure* from;
  int32_t token;
};

TdtSearch::TdtSearch(std::shared_ptr<const Fusion> fusion, BeamOptions options,
                     std::shared_ptr<const TdtModel> model, ForbiddenTokens forbidden)
    : FrameSearch(std::move(fusion), options),
      model_(std::move(model)),
      forbidden_(std::move(forbidden)) {
  if (model_->vocabulary() != fusion_->vocabulary()) {
    throw std::invalid_argument("the model and the fusion have different vocabularies");
  }
  beam_[0].predictor = std::make_shared<PredictorState>();
  beam_[0].arrivals.resize(model_->longest_duration() + 1);
  beam_[0].arrivals[0] = {0, 0};
}

void TdtSearch::Step(const float* frame) {
  if (IsGreedy()) return StepGreedily(frame);
  for (Hypothesis& each : beam_) {
    for (Arrival& arrival : each.arrivals) {  // Drop what has settled since the last frame.
      Tokens& tokens = arrival.tokens;
      if (!tokens.empty()) tokens.erase(tokens.begin(), tokens.end() - each.tokens.size());
    }
  }
  ScoresByHash known;
  // A token of duration 0 arrives at this frame again, and departs in the next round.
  for (int64_t emitted = 0; emitted <= model_->max_tokens_per_frame; ++emitted) {
    const std::vector<Departure> departures = Depart(frame, known);
    if (departures.empty()) break;
    std::unordered_map<uint64_t, const Departure*> by_hash;
    for (const Departure& each : departures) {
      Arrive(beam_[each.index], each, kBlankToken);
      by_hash[beam_[each.index].prefix.hash] = &each;
    }
    if (emitted < model_->max_tokens_per_frame) {
      for (Hypothesis& each : beam_) {
        const auto parent = by_hash.find(each.prefix.parent_hash);
        if (parent != by_hash.end() && !each.tokens.empty()) {
          Arrive(each, *parent->second, each.tokens.back().id);
        }
      }
      for (const Extension& each : NewExtensions(departures)) {
        Hypothesis longer = {each.prefix, kLogZero, {}};
        longer.arrivals.resize(model_->longest_duration() + 1);
        longer.predictor = std::make_shared<PredictorState>(
            PredictorState{beam_[each.from->index].predictor, each.token});
        Arrive(longer, *each.from, each.token);
        beam_.push_back(std::move(longer));
      }
    }
    Prune(beam_, [&](const Hypothesis& each) {
      const auto by_sum = [](const Arrival& a, const Arrival& b) { return a.sum < b.sum; };
      const auto likeliest = std::max_element(each.arrivals.begin(), each.arrivals.end(), by_sum);
      return HashOfRecent(each.tokens, kTokensThatMatter) + (likeliest - each.arrivals.begin());
    });
  }
  for (Hypothesis& each : beam_) {
    each.arrivals.erase(each.arrivals.begin());
    each.arrivals.emplace_back();
  }
}

std::vector<TdtSearch::Departure> TdtSearch::Depart(const float* frame, ScoresByHash& known) {
  std::vector<Departure> departures;
  std::vector<PredictorState*> departing, states;
  std::vector<TdtScores*> wanted;
  for (size_t i = 0; i < beam_.size(); ++i) {
    Hypothesis& each = beam_[i];
    Arrival here = std::exchange(each.arrivals[0], {});
    if (here.sum <= std::max(each.acoustic - kNegligible, kLogZero / 2)) continue;
    const auto [place, is_new] = known.try_emplace(each.prefix.hash);
    departures.push_back({i, std::move(here), &place->second});
    // Known scores may be those of a pruned twin, so they do not mean a computed state.
    departing.push_back(each.predictor.get());
    if (is_new) states.push_back(each.predictor.get()), wanted.push_back(&place->second);
  }
  model_->Predict(departing);
  std::vector<TdtScores> scores =
      model_->Join(std::vector(states.size(), frame), states, model_->output);
  for (size_t i = 0; i < scores.size(); ++i) {
    forbidden_.Apply(scores[i].tokens.data());
    *wanted[i] = std::move(scores[i]);
  }
  return departures;
}

std::vector<TdtSearch::Extension> TdtSearch::NewExtensions(
    const std::vector<Departure>& departures) {
  std::unordered_set<uint64_t> present;
  std::vector<double> scores;
  for (const Hypothesis& each : beam_) {
    present.insert(each.prefix.hash);
    scores.push_back(ScoreWithoutLookahead(each, *fusion_));
  }
  std::sort(scores.rbegin(), scores.rend());
  double threshold = scores.size() < options_.size ? kLogZero / 2 : scores[options_.size - 1];
  threshold = std::max(threshold, Floor(scores[0]));

  std::vector<Extension> extensions;
  for (const Departure& from : departures) {
    Hypothesis& each = beam_[from.index];
    const std::vector<float>& log_probs = from.scores->tokens;
    const float lowest = log_probs[ArgMax(log_probs)] - fusion_->margin();
    const double so_far = from.arrival.sum + each.prefix.bonus;
    if (each.bonus_bounds.empty()) each.bonus_bounds = fusion_->BonusBounds(each.prefix.state);
    for (int32_t token = 1, end = log_probs.size(); token < end; ++token) {
      const float log_prob = log_probs[token];
      if (log_prob < lowest || so_far + log_prob + each.bonus_bounds[token] <= threshold) continue;
      const Extension next = {each.prefix.Then(token, *fusion_), from.arrival.sum + log_prob, &from,
                              token};
      if (next.Score() > threshold && !present.count(next.prefix.hash)) extensions.push_back(next);
    }
    // Whatever a beam's worth of extensions beats is out too.
    KeepBest(extensions, options_.size, *fusion_);
    if (extensions.size() < options_.size) continue;
    double worst = -kLogZero;
    for (const Extension& kept : extensions) {
      worst = std::min(worst, ScoreWithoutLookahead(kept, *fusion_));
    }
    threshold = std::max(threshold, worst);
  }
  return extensions;
}

void TdtSearch::Arrive(Hypothesis& to, const Departure& from, int32_t token) const {
  const float log_prob = from.scores->tokens[token];
  const std::vector<float>& durations = from.scores->DurationsOf(token);
  for (size_t frames = 0; frames < durations.size(); ++frames) {
    if (durations[frames] < kLogZero / 2) continue;
    const double step = double{log_prob} + durations[frames];
    Arrival& arrival = to.arrivals[frames];
    arrival.sum = LogSum(arrival.sum, from.arrival.sum + step);
    if (from.arrival.best_path + step <= arrival.best_path) continue;
    arrival.best_path = from.arrival.best_path + step;
    arrival.tokens = from.arrival.tokens;
    if (token != kBlankToken)
      arrival.tokens.push_back({token, time_, LastFrame(time_, frames), log_prob});
  }
  to.acoustic = to.best_path = kLogZero;
  for (const Arrival& each : to.arrivals) {
    to.acoustic = LogSum(to.acoustic, each.sum);
    if (each.best_path > to.best_path) to.best_path = each.best_path, to.tokens = each.tokens;
  }
}

void TdtSearch::StepGreedily(const float* frame) {
  while (greedy_.frame == time_) {
    const std::vector<PredictorState*> states = {greedy_.predictor.get()};
    model_->Predict(states);
    TdtScores scores = std::move(model_->Join({frame}, states, model_->output)[0]);
    forbidden_.Apply(scores.tokens.data());
    greedy_.Step(scores, model_->max_tokens_per_frame, beam_[0].tokens, beam_[0].acoustic);
  }
}

}  // namespace asrkit
