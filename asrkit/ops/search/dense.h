// A dense layer for the few rows that a search has in each step.
#pragma once

#include <cstdint>
#include <vector>

namespace asrkit {

// x @ kernel + bias. With so few rows, the time goes into reading the kernel. So it is read once
// for all of them, and not at all where every row's input is zero, as half are after a ReLU.
class Dense {
 public:
  // `kernel` is [inputs, outputs].
  Dense(const float* kernel, const float* bias, int64_t inputs, int64_t outputs);
  // Returns the layer that has only these of the outputs.
  Dense Only(const std::vector<int32_t>& outputs) const;

  // Maps [rows, inputs()] to [rows, stride()]. No row's result depends on the other rows, or on the
  // threads.
  std::vector<float> operator()(const std::vector<float>& x, int threads) const;

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  // Returns how far apart the rows of a result are, which is a little more than outputs().
  int64_t stride() const { return bias_.size(); }

 private:
  int64_t inputs_, outputs_;
  std::vector<float> bias_, kernel_;  // Each row is padded with zeros.
};

}  // namespace asrkit
