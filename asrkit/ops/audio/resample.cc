// The op that resamples a batch, from a rate per utterance to a common one.
// Speed perturbation is the same thing: the audio is said to have a slightly different rate.
#include "../kernel.h"
#include "resampler.h"

namespace asrkit {
namespace {

void CheckRate(int64_t rate) {
  Require(kMinRate <= rate && rate <= kMaxRate, "a sample rate must be between ", kMinRate, " and ",
          kMaxRate, " Hz, but is ", rate);
}

class Resample {
 public:
  static Signature Describe() {
    return {"AsrkitResample",
            {{"samples", "float", "BN"}, {"lengths", "int32", "B"}, {"rates", "int32", "B"}},
            {{"resampled", "float", "BM"}, {"new_lengths", "int32", "B"}},
            {"new_rate: int"}};
  }

  explicit Resample(const Attrs& attrs) : new_rate_(attrs.Int("new_rate")) { CheckRate(new_rate_); }

  void Compute(Call& call) const {
    const int32_t* lengths = call.Lengths("lengths", 'N');
    const int32_t* rates = call.Input<int32_t>("rates");
    int32_t* new_lengths = call.Output<int32_t>("new_lengths");
    int64_t longest = 0;
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      CheckRate(rates[row]);
      const int64_t length = lengths[row] * new_rate_ / rates[row];
      Require(length <= INT32_MAX, "the resampled audio would have over 2^31 samples");
      longest = std::max(longest, length);
      new_lengths[row] = length;
    }
    call.SetSize('M', longest);
    float* resampled = call.Output<float>("resampled");
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      const float* in = call.Input<float>("samples") + row * call.Size('N');
      float* out = resampled + row * longest;
      if (rates[row] == new_rate_) {
        std::copy_n(in, lengths[row], out);
      } else {
        Apply(*FilterBetween(rates[row], new_rate_), in, lengths[row], out, new_lengths[row]);
      }
      std::fill(out + new_lengths[row], out + longest, 0.f);
    }
  }

 private:
  const int64_t new_rate_;
};

[[maybe_unused]] const bool registered = Register<Resample>();

}  // namespace
}  // namespace asrkit
