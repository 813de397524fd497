// What the layers' kernels share. Each has a plain form in ../_plain_layers.py, which defines it.
//
// In a gradient op, the input `upstream` (`up`) is the loss's gradient with respect to the op's
// output, and the output `by_x` (`grad_x`) is its gradient with respect to the input `x`.
#pragma once

#include "../kernel.h"
#include "../parallel.h"
#include "../probabilities.h"
#include "matrix.h"

namespace asrkit {

// The base of an op with the attribute `threads`.
class Threaded {
 public:
  explicit Threaded(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

 protected:
  const int threads_;
};

// Returns the signature of an op's gradient, whose inputs are the op's, `more`, and `upstream`.
inline Signature GradientOf(Signature op, const std::string& name, std::vector<Port> outputs,
                            const std::vector<Port>& more = {}) {
  op.inputs.insert(op.inputs.end(), more.begin(), more.end());
  op.inputs.push_back({"upstream", "float", op.outputs[0].axes});
  return {op.name + name, op.inputs, outputs, op.attrs};
}

}  // namespace asrkit
