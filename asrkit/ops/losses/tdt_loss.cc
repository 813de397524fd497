// The token-and-duration transducer's loss and its gradient: from logits, or from what makes them.
#include "../fused/matrix.h"
#include "tdt_lattice.h"

namespace asrkit {
namespace {

const std::vector<Port> kLogits = {{"logits", "float", "BTNC"}};
const std::vector<Port> kJoint = {{"frames", "float", "BTD"},
                                  {"predictions", "float", "BND"},
                                  {"kernel", "float", "DC"},
                                  {"bias", "float", "C"}};

// The base of the two losses, which also return each node's record for the gradient.
class Forward {
 public:
  explicit Forward(const Attrs& attrs)
      : threads_(attrs.Int("threads")), sigma_(attrs.Float("sigma")) {}

 protected:
  static Signature Describe(const std::string& name, const std::vector<Port>& inputs) {
    return {name,
            TdtLattice::Ports(inputs),
            {{"loss", "float", "B"}, {"records", "float", "BTNR"}},
            {"threads: int >= 1", "sigma: float"}};
  }

  static float* ZeroedRecords(Call& call, const TdtLattice& lattice) {
    call.SetSize('R', lattice.record_size);
    float* records = call.Output<float>("records");
    std::fill_n(records, lattice.size() * lattice.record_size, 0.f);
    return records;
  }

  const int threads_;
  const float sigma_;
};

// The base of their gradients.
class Backward {
 public:
  explicit Backward(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

 protected:
  static Signature Describe(const std::string& name, const std::vector<Port>& inputs) {
    std::vector<Port> ports = TdtLattice::Ports(inputs), gradients = inputs;
    ports.insert(ports.end(), {{"upstream", "float", "B"}, {"records", "float", "BTNR"}});
    for (Port& each : gradients) each.name = "by_" + each.name;
    return {name, ports, gradients, {"threads: int >= 1"}};
  }

  static const float* Records(const Call& call, const TdtLattice& lattice) {
    Require(call.Size('R') == lattice.record_size, "the records are not those of this loss");
    return call.Input<float>("records");
  }

  const int threads_;
};

struct TdtLoss : Forward {
  using Forward::Forward;
  static Signature Describe() { return Forward::Describe("AsrkitTdtLoss", kLogits); }

  void Compute(Call& call) const {
    const TdtLattice lattice(call);
    const float* logits = call.Input<float>("logits");
    float* records = ZeroedRecords(call, lattice);
    const std::vector<int64_t> nodes = lattice.Nodes();
    ParallelSpans(nodes.size(), nodes.size() * lattice.classes, threads_,
                  [&](int64_t i, int64_t end) {
                    for (; i < end; ++i)
                      lattice.Record(nodes[i], logits + nodes[i] * lattice.classes, records);
                  });
    lattice.ForwardBackward(sigma_, threads_, records, call.Output<float>("loss"));
  }
};

struct TdtLossGradient : Backward {
  using Backward::Backward;
  static Signature Describe() { return Backward::Describe("AsrkitTdtLossGradient", kLogits); }

  void Compute(Call& call) const {
    const TdtLattice lattice(call);
    const int64_t classes = lattice.classes;
    const float *logits = call.Input<float>("logits"), *upstream = call.Input<float>("upstream");
    const float* records = Records(call, lattice);
    float* gradient = call.Output<float>("by_logits");
    ParallelSpans(
        lattice.size(), lattice.size() * classes, threads_, [&](int64_t node, int64_t end) {
          for (; node < end; ++node) {
            float* out = gradient + node * classes;
            if (lattice.Occupancy(node, records) == 0) {  // Padding, or no alignment passes it.
              std::fill_n(out, classes, 0.f);
            } else {
              lattice.Gradient(node, logits + node * classes, records, upstream, out);
            }
          }
        });
  }
};

// Computes relu(frame + prediction) @ kernel + bias for a block of nodes at a time. The logits of
// all the nodes would take 0.4 GB for 15 seconds of speech and 8,000 tokens.
struct JointBlocks {
  JointBlocks(const Call& call, const TdtLattice& lattice, int threads)
      : lattice(lattice),
        threads(threads),
        dim(call.Size('D')),
        frames(call.Input<float>("frames")),
        predictions(call.Input<float>("predictions")),
        kernel{call.Input<float>("kernel"), lattice.classes},
        bias{call.Input<float>("bias"), 0} {}

  // For each block of the nodes, calls `each(node, its logits)` in parallel, and then
  // `after(the block's nodes, their count)`. Meanwhile `hidden` and `logits` are the block's.
  template <class Each, class After>
  void Run(const std::vector<int64_t>& nodes, Each each, After after) {
    const int64_t classes = lattice.classes, total = nodes.size();
    const int64_t most = std::min(total, std::max<int64_t>(512, (1 << 19) / (dim + classes)));
    hidden.resize(most * dim), logits.resize(most * classes);
    for (int64_t first = 0; first < total; first += most) {
      const int64_t count = std::min(most, total - first), *block = &nodes[first];
      ParallelSpans(count, count * dim, threads, [&](int64_t i, int64_t end) {
        for (; i < end; ++i) {
          const float *a = frames + FrameAt(block[i]), *b = predictions + PredictionAt(block[i]);
          float* out = hidden.data() + i * dim;
          for (int64_t d = 0; d < dim; ++d) out[d] = std::max(a[d] + b[d], 0.f);
        }
      });
      Multiply({count, dim, classes, {hidden.data(), dim}, kernel, logits.data(), classes, bias},
               threads);
      ParallelSpans(count, count * (4 * classes + 64), threads, [&](int64_t i, int64_t end) {
        for (; i < end; ++i) each(block[i], &logits[i * classes]);
      });
      after(block, count);
    }
  }

  // Where a node's frame and its prediction begin, in their tensors.
  int64_t FrameAt(int64_t node) const { return node / lattice.max_nodes * dim; }
  int64_t PredictionAt(int64_t node) const {
    return (lattice.RowOf(node) * lattice.max_nodes + node % lattice.max_nodes) * dim;
  }

  const TdtLattice& lattice;
  const int threads;
  const int64_t dim;
  const float *const frames, *const predictions;
  const Matrix kernel, bias;
  std::vector<float> hidden, logits;
};

struct TdtJointLoss : Forward {
  using Forward::Forward;
  static Signature Describe() { return Forward::Describe("AsrkitTdtJointLoss", kJoint); }

  void Compute(Call& call) const {
    const TdtLattice lattice(call);
    float* records = ZeroedRecords(call, lattice);
    JointBlocks(call, lattice, threads_)
        .Run(
            lattice.Nodes(),
            [&](int64_t node, const float* logits) { lattice.Record(node, logits, records); },
            [](const int64_t*, int64_t) {});
    lattice.ForwardBackward(sigma_, threads_, records, call.Output<float>("loss"));
  }
};

// It computes the logits again, but only where alignments pass. For a trained model, that is at a
// few nodes in a hundred.
struct TdtJointLossGradient : Backward {
  using Backward::Backward;
  static Signature Describe() { return Backward::Describe("AsrkitTdtJointLossGradient", kJoint); }

  void Compute(Call& call) const {
    constexpr float kNegligible = 1e-8;  // Below the rounding of a likely node's gradient.
    const TdtLattice lattice(call);
    JointBlocks joint(call, lattice, threads_);
    const int64_t dim = joint.dim, classes = lattice.classes;
    const float *records = Records(call, lattice), *upstream = call.Input<float>("upstream");
    const auto zeroed = [&](const char* name, int64_t size) {
      float* out = call.Output<float>(name);
      std::fill_n(out, size, 0.f);
      return out;
    };
    float* by_frames = zeroed("by_frames", lattice.batch * lattice.max_frames * dim);
    float* by_predictions = zeroed("by_predictions", lattice.batch * lattice.max_nodes * dim);
    float *by_kernel = zeroed("by_kernel", dim * classes), *by_bias = zeroed("by_bias", classes);

    std::vector<int64_t> nodes = lattice.Nodes();
    const auto is_unlikely = [&](int64_t n) { return lattice.Occupancy(n, records) < kNegligible; };
    nodes.erase(std::remove_if(nodes.begin(), nodes.end(), is_unlikely), nodes.end());
    std::vector<float> by_hidden;
    const auto propagate = [&](const int64_t* block, int64_t count) {
      const Matrix hidden{joint.hidden.data(), dim}, by_logits{joint.logits.data(), classes};
      AddRows(by_logits.data, count, classes, by_bias);
      Multiply({dim,
                count,
                classes,
                hidden.Transposed(),
                by_logits,
                by_kernel,
                classes,
                {by_kernel, classes}},
               threads_);
      by_hidden.resize(count * dim);
      Multiply({count, classes, dim, by_logits, joint.kernel.Transposed(), by_hidden.data(), dim},
               threads_);
      for (int64_t i = 0; i < count * dim; ++i)
        by_hidden[i] = hidden.data[i] <= 0 ? 0 : by_hidden[i];
      for (int64_t i = 0; i < count; ++i) {
        AddRows(by_hidden.data() + i * dim, 1, dim, by_frames + joint.FrameAt(block[i]));
        AddRows(by_hidden.data() + i * dim, 1, dim, by_predictions + joint.PredictionAt(block[i]));
      }
    };
    joint.Run(
        nodes,
        [&](int64_t node, float* logits) {
          lattice.Gradient(node, logits, records, upstream, logits);
        },
        propagate);
  }
};

[[maybe_unused]] const bool registered = Register<TdtLoss>() && Register<TdtLossGradient>() &&
                                         Register<TdtJointLoss>() &&
                                         Register<TdtJointLossGradient>();

}  // namespace
}  // namespace asrkit
