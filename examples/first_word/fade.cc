// Takes a share of each feature's running mean from it, so that steady sounds fade.
#include "kernel.h"

namespace {

class Fade {
 public:
  static asrkit::Signature Describe() {
    return {"FirstWordFade",
            {{"features", "float", "BTF"}, {"lengths", "int32", "B"}},
            {{"faded", "float", "BTF"}},
            {"speed: float"}};
  }

  explicit Fade(const asrkit::Attrs& attrs) : speed_(attrs.Float("speed")) {
    asrkit::Require(0 <= speed_ && speed_ <= 1, "speed must be from 0 to 1, but is ", speed_);
  }

  void Compute(asrkit::Call& call) const {
    const int32_t* lengths = call.Lengths("lengths", 'T');
    const float* in = call.Input<float>("features");
    float* out = call.Output<float>("faded");
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      std::vector<float> means(call.Size('F'));
      for (int64_t frame = 0; frame < call.Size('T'); ++frame) {
        for (float& mean : means) {
          mean += speed_ * (*in - mean);
          *out++ = frame < lengths[row] ? *in - mean : 0;
          ++in;
        }
      }
    }
  }

 private:
  const float speed_;
};

[[maybe_unused]] const bool registered = asrkit::Register<Fade>();

}  // namespace
