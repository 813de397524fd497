// Kaldi's log-mel filterbank with its default settings and no dither, or Lingvo's, then
// normalisation. Lingvo's keeps the DC, and takes the magnitude from an FFT of twice the size.
//
// Sixteen frames are transformed side by side, so each step of the FFT is a plain vector operation.
//
// Float rounding shows in a bin 80 dB below its frame's peak. Radix 4, with no fused multiply-add,
// rounds most nearly as kaldi-native-fbank does.
#include <cmath>

#include "../kernel.h"
#include "../simd.h"

namespace asrkit {
namespace {

constexpr int kLanes = 16;
constexpr float kInt16Scale = 32768;  // Kaldi's samples are integers.

// One value from each of `kLanes` frames.
struct alignas(64) Lanes {
  float at[kLanes];
};

// One mel filter: its weights on consecutive FFT bins.
struct Triangle {
  int first_bin = 0;
  std::vector<float> weights;
};

double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

// The op's attributes, and the tables that follow from them.
struct Filterbank {
  explicit Filterbank(const Attrs& attrs)
      : frame_length(attrs.Int("frame_length")),
        frame_step(attrs.Int("frame_step")),
        preemphasis(attrs.Float("preemphasis")),
        energy_floor(attrs.Float("energy_floor")),
        lingvo(attrs.Int("lingvo")) {
    Require(2 < frame_length && frame_length <= 1 << 16, "frame_length must be 3 to 65536 samples");
    Require(std::isnormal(energy_floor) && energy_floor > 0, "energy_floor must be positive");
    while ((lingvo ? half : 2 * half) < frame_length) half *= 2;
    for (int i = 0; i < frame_length; ++i) {
      // Povey's window. Lingvo's is Hann's, and starts after the sample that pre-emphasis uses up.
      const int phase = lingvo ? std::max(i - 1, 0) : i;
      const double hann = 0.5 - 0.5 * std::cos(2 * kPi * phase / (frame_length - 1));
      window.push_back(kInt16Scale * std::pow(hann, lingvo ? 1 : 0.85));
    }
    for (int k = 0; k < 2 * half; ++k) {
      cosines.push_back(std::cos(kPi * k / half));
      sines.push_back(-std::sin(kPi * k / half));
    }
    reversed.assign(half, 0);
    for (int k = 0; k < half; ++k) {  // The digits of k in base 4, backwards.
      for (int rest = k, size = half; rest > 0; rest /= 4, size /= 4) {
        reversed[k] += rest % 4 * std::max(size / 4, 1);
      }
    }
    AddTriangles(attrs.Int("num_bins"), attrs.Int("sample_rate"), attrs.Float("low_hertz"),
                 attrs.Float("high_hertz"));
  }

  void AddTriangles(int count, double sample_rate, double low, double high) {
    Require(0 <= low && low < high && high <= sample_rate / 2,
            "the mel bins must lie between 0 and ", sample_rate / 2, " Hz, not from ", low, " to ",
            high);
    const double spacing = (Mel(high) - Mel(low)) / (count + 1);
    triangles.resize(count);
    for (int m = 0; m < count; ++m) {
      const double centre = Mel(low) + (m + 1) * spacing;
      for (int k = 0; k < half; ++k) {
        const double weight = 1 - std::abs(Mel(k * sample_rate / (2 * half)) - centre) / spacing;
        if (weight <= 0) continue;
        if (triangles[m].weights.empty()) triangles[m].first_bin = k;
        triangles[m].weights.push_back(weight);
      }
    }
  }

  int64_t NumFrames(int64_t samples) const {
    return samples < frame_length ? 0 : 1 + (samples - frame_length) / frame_step;
  }

  const int64_t frame_length, frame_step;
  const float preemphasis, energy_floor;
  const bool lingvo;
  int half = 2;  // Of the FFT size. N real samples are transformed as N / 2 complex ones.
  std::vector<float> window, cosines, sines;
  std::vector<int> reversed;
  std::vector<Triangle> triangles;
};

// Windows `count` frames, and stores even samples in `re` and odd ones in `im`, in FFT order.
inline void LoadFrames(const Filterbank& bank, const float* samples, int count, Lanes* frames,
                       Lanes* re, Lanes* im) {
  Lanes mean = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    const float* frame = samples + std::min(lane, count - 1) * bank.frame_step;
    for (int i = 0; i < bank.frame_length; ++i) frames[i].at[lane] = frame[i];
  }
  for (int i = 0; i < bank.frame_length; ++i) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) mean.at[l] += frames[i].at[l];
  }
  for (float& sum : mean.at) sum = bank.lingvo ? 0 : sum / bank.frame_length;
  const float preemphasis = bank.preemphasis;
  for (int i = 0; i < 2 * bank.half; ++i) {
    Lanes& out = (i % 2 ? im : re)[bank.reversed[i / 2]];
    if (i >= bank.frame_length) {
      out = {};
      continue;
    }
    const Lanes &now = frames[i], &before = frames[std::max(i - 1, 0)];
    const float window = bank.window[i];
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      out.at[l] = window * ((now.at[l] - mean.at[l]) - preemphasis * (before.at[l] - mean.at[l]));
    }
  }
}

// One radix-4 butterfly: joins element k of four transforms of length `span`. `re` and `im` point
// at that element of the first.
inline void Butterfly(const Filterbank& bank, int span, int k, Lanes* re, Lanes* im) {
  const int twiddle = k * (bank.half / (2 * span));
  const float c1 = bank.cosines[twiddle], c2 = bank.cosines[2 * twiddle],
              c3 = bank.cosines[3 * twiddle];
  const float s1 = bank.sines[twiddle], s2 = bank.sines[2 * twiddle], s3 = bank.sines[3 * twiddle];
  float *r0 = re[0].at, *r1 = re[span].at, *r2 = re[2 * span].at, *r3 = re[3 * span].at;
  float *i0 = im[0].at, *i1 = im[span].at, *i2 = im[2 * span].at, *i3 = im[3 * span].at;
#pragma omp simd
  for (int l = 0; l < kLanes; ++l) {
    const float x1 = c1 * r1[l] - s1 * i1[l], y1 = c1 * i1[l] + s1 * r1[l];
    const float x2 = c2 * r2[l] - s2 * i2[l], y2 = c2 * i2[l] + s2 * r2[l];
    const float x3 = c3 * r3[l] - s3 * i3[l], y3 = c3 * i3[l] + s3 * r3[l];
    const float x0 = r0[l], y0 = i0[l];
    r0[l] = (x0 + x2) + (x1 + x3), i0[l] = (y0 + y2) + (y1 + y3);
    r1[l] = (x0 - x2) + (y1 - y3), i1[l] = (y0 - y2) - (x1 - x3);
    r2[l] = (x0 + x2) - (x1 + x3), i2[l] = (y0 + y2) - (y1 + y3);
    r3[l] = (x0 - x2) - (y1 - y3), i3[l] = (y0 - y2) + (x1 - x3);
  }
}

// In-place radix-4 FFT, after one radix-2 pass where the size is not a power of four.
inline void Transform(const Filterbank& bank, Lanes* re, Lanes* im) {
  const int first_span = bank.half & 0x55555555 ? 1 : 2;
  for (int a = 0; first_span == 2 && a < bank.half; a += 2) {
    for (Lanes* pair : {re + a, im + a}) {
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) {
        const float first = pair[0].at[l], second = pair[1].at[l];
        pair[0].at[l] = first + second, pair[1].at[l] = first - second;
      }
    }
  }
  for (int span = first_span; span < bank.half; span *= 4) {
    for (int k = 0; k < span; ++k) {
      for (int a = k; a < bank.half; a += 4 * span) Butterfly(bank, span, k, re + a, im + a);
    }
  }
}

// Computes the real signal's power spectrum, or for Lingvo its magnitude, from the complex FFT of
// its even and odd samples.
inline void PowerSpectrum(const Filterbank& bank, const Lanes* re, const Lanes* im, Lanes* power) {
  for (int k = 0; k < bank.half; ++k) {
    const int mirror = k ? bank.half - k : 0;
    const float c = bank.cosines[k], s = bank.sines[k];
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) {
      const float odd_re = im[k].at[l] + im[mirror].at[l], odd_im = re[mirror].at[l] - re[k].at[l];
      const float x = re[k].at[l] + re[mirror].at[l] + (c * odd_re - s * odd_im);
      const float y = im[k].at[l] - im[mirror].at[l] + (c * odd_im + s * odd_re);
      power[k].at[l] = 0.25f * (x * x + y * y);
    }
    if (bank.lingvo) {
      for (float& value : power[k].at) value = std::sqrt(value);
    }
  }
}

// Writes one utterance's normalised features to `out`, [frames, bins].
ASRKIT_VECTORIZED_UNFUSED void ComputeFrames(const Filterbank& bank, const float* samples,
                                             int64_t frames, const float* mean, const float* stddev,
                                             float* out) {
  const int64_t bins = bank.triangles.size();
  const float floor = bank.energy_floor;
  std::vector<Lanes> scratch(2 * bank.half), re(bank.half), im(bank.half);
  for (int64_t first = 0; first < frames; first += kLanes) {
    const int count = std::min<int64_t>(kLanes, frames - first);
    LoadFrames(bank, samples + first * bank.frame_step, count, scratch.data(), re.data(),
               im.data());
    Transform(bank, re.data(), im.data());
    PowerSpectrum(bank, re.data(), im.data(), scratch.data());
    for (int64_t m = 0; m < bins; ++m) {
      Lanes energy = {};
      const Lanes* power = &scratch[bank.triangles[m].first_bin];
      for (const float weight : bank.triangles[m].weights) {
#pragma omp simd
        for (int l = 0; l < kLanes; ++l) energy.at[l] += weight * power->at[l];
        ++power;
      }
#pragma omp simd
      for (int l = 0; l < kLanes; ++l) {
        energy.at[l] = (Log(energy.at[l] < floor ? floor : energy.at[l]) - mean[m]) / stddev[m];
      }
      for (int l = 0; l < count; ++l) out[(first + l) * bins + m] = energy.at[l];
    }
  }
}

class LogMel {
 public:
  static Signature Describe() {
    return {"AsrkitLogMel",
            {{"samples", "float", "BN"},
             {"lengths", "int32", "B"},
             {"mean", "float", "F"},
             {"stddev", "float", "F"}},
            {{"features", "float", "BTF"}, {"frame_lengths", "int32", "B"}},
            {"sample_rate: int >= 1", "num_bins: int >= 1", "frame_length: int",
             "frame_step: int >= 1", "low_hertz: float", "high_hertz: float", "preemphasis: float",
             "energy_floor: float", "lingvo: int = 0"}};
  }

  explicit LogMel(const Attrs& attrs) : bank_(attrs) {}

  void Compute(Call& call) const {
    const int64_t bins = bank_.triangles.size(), max_frames = bank_.NumFrames(call.Size('N'));
    Require(call.Size('F') == bins, "mean must have shape [", bins, "], but has shape [",
            call.Size('F'), "]");
    const int32_t* lengths = call.Lengths("lengths", 'N');
    call.SetSize('T', max_frames);
    float* features = call.Output<float>("features");
    int32_t* frames = call.Output<int32_t>("frame_lengths");
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      float* out = features + row * max_frames * bins;
      frames[row] = bank_.NumFrames(lengths[row]);
      ComputeFrames(bank_, call.Input<float>("samples") + row * call.Size('N'), frames[row],
                    call.Input<float>("mean"), call.Input<float>("stddev"), out);
      std::fill(out + frames[row] * bins, out + max_frames * bins, 0.f);
    }
  }

 private:
  const Filterbank bank_;
};

[[maybe_unused]] const bool registered = Register<LogMel>();

}  // namespace
}  // namespace asrkit
