#include "tdt_model.h"

#include "../probabilities.h"
#include "beam.h"
#include "log_probs.h"

namespace asrkit {
namespace {

inline float Tanh(float x) { return 2 * Sigmoid(2 * x) - 1; }

// Takes an LSTM's `gates` [4, dim], and updates its `cell` and `output`, [dim] each.
ASRKIT_VECTORIZED void LstmStep(const float* gates, int64_t dim, float* output, float* cell) {
#pragma omp simd
  for (int64_t i = 0; i < dim; ++i) {
    cell[i] = Sigmoid(gates[dim + i]) * cell[i] + Sigmoid(gates[i]) * Tanh(gates[2 * dim + i]);
    output[i] = Sigmoid(gates[3 * dim + i]) * Tanh(cell[i]);
  }
}

}  // namespace

void TdtModel::Check() const {
  const auto maps = [](const Dense& layer, int64_t inputs, int64_t outputs) {
    return layer.inputs() == inputs && layer.outputs() == outputs;
  };
  bool fits = dim() > 0 && vocabulary() > 0 && int64_t(embedding.size()) == vocabulary() * dim() &&
              maps(projection, dim(), dim()) && maps(output, dim(), vocabulary()) &&
              maps(duration_output, dim(), durations.size());
  for (const Dense& each : lstms) fits &= maps(each, 2 * dim(), 4 * dim());
  if (!fits) throw std::invalid_argument("the transducer's weights do not fit each other");
  const auto [first, end] = std::pair(durations.begin(), durations.end());
  if (first != end && (*first < 0 || std::adjacent_find(first, end, std::greater_equal()) != end ||
                       !std::count(first, end, 1))) {
    throw std::invalid_argument("the durations must rise and include 1");
  }
  if (max_tokens_per_frame < 1) throw std::invalid_argument("a frame needs room for a token");
}

void TdtModel::Predict(const std::vector<PredictorState*>& states, int threads) const {
  const int64_t dim = this->dim();
  std::vector<PredictorState*> fresh;
  std::vector<const float*> inputs;  // Of the next layer, for each fresh state.
  for (PredictorState* each : states) {
    if (!each->prediction.empty()) continue;
    each->lstms = each->before ? each->before->lstms : std::vector<float>(2 * lstms.size() * dim);
    each->before = nullptr;
    fresh.push_back(each);
    inputs.push_back(&embedding[each->token * dim]);
  }
  if (fresh.empty()) return;
  std::vector<float> x;
  for (size_t layer = 0; layer < lstms.size(); ++layer, x.clear()) {
    const auto output_of = [&](size_t row) { return &fresh[row]->lstms[2 * layer * dim]; };
    for (size_t row = 0; row < fresh.size(); ++row) {
      x.insert(x.end(), inputs[row], inputs[row] + dim);
      x.insert(x.end(), output_of(row), output_of(row) + dim);
    }
    const std::vector<float> gates = lstms[layer](x, threads);
    for (size_t row = 0; row < fresh.size(); ++row) {
      LstmStep(&gates[row * lstms[layer].stride()], dim, output_of(row), output_of(row) + dim);
      inputs[row] = output_of(row);
    }
  }
  for (const float* each : inputs) x.insert(x.end(), each, each + dim);
  const std::vector<float> predictions = projection(x, threads);
  for (size_t row = 0; row < fresh.size(); ++row) {
    const float* own = &predictions[row * projection.stride()];
    fresh[row]->prediction.assign(own, own + dim);
  }
}

std::vector<TdtScores> TdtModel::Join(const std::vector<const float*>& frames,
                                      const std::vector<PredictorState*>& states,
                                      const Dense& outputs, int threads) const {
  if (states.empty()) return {};
  std::vector<float> hidden(states.size() * dim());
  for (size_t row = 0; row < states.size(); ++row) {
    const float *frame = frames[row], *prediction = states[row]->prediction.data();
    for (int64_t i = 0, dim = this->dim(); i < dim; ++i) {
      hidden[row * dim + i] = std::max(frame[i] + prediction[i], 0.f);
    }
  }
  std::vector<float> logits = outputs(hidden, threads),
                     duration_logits = duration_output(hidden, 1);
  std::vector<TdtScores> scores(states.size());
  for (size_t row = 0; row < states.size(); ++row) {
    auto& [tokens, blank_durations, token_durations] = scores[row];
    float* own = &logits[row * outputs.stride()];
    LogSoftmax(own, outputs.outputs());
    tokens.assign(own, own + outputs.outputs());
    if (durations.empty()) {
      blank_durations = {kLogZero, 0}, token_durations = {0, kLogZero};
      continue;
    }
    own = &duration_logits[row * duration_output.stride()];
    LogSoftmax(own, durations.size());
    token_durations.assign(longest_duration() + 1, kLogZero);
    for (size_t i = 0; i < durations.size(); ++i) token_durations[durations[i]] = own[i];
    blank_durations = token_durations;
    blank_durations[0] = kLogZero;
  }
  return scores;
}

}  // namespace asrkit
