// The Python module asrkit.corpus._native. Its readers release the GIL while they work.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "audio_file.h"
#include "embedded.h"
#include "record.h"
#include "resampler.h"

namespace asrkit {
namespace {

namespace py = pybind11;

// An open, seekable Python file.
class PythonBytes : public Bytes {
 public:
  explicit PythonBytes(py::object file)
      : file_(file), size_(file.attr("seek")(0, SEEK_END).cast<int64_t>()) {}
  int64_t Size() const override { return size_; }

 private:
  std::string ReadInside(int64_t offset, int64_t count) const override {
    const py::gil_scoped_acquire gil;
    file_.attr("seek")(offset);
    return file_.attr("read")(count).cast<std::string>();
  }
  const py::object file_;
  const int64_t size_;
};

// Calls `function` on the Bytes of `file`: a local path as bytes, a memoryview of the content, or
// an open Python file.
template <class Function>
auto WithBytes(const py::object& file, const Function& function) {
  if (py::isinstance<py::bytes>(file)) {
    const std::string path = file.cast<std::string>();
    const py::gil_scoped_release release;
    return function(FileBytes(path));
  }
  if (py::isinstance<py::memoryview>(file)) {
    const py::buffer_info content = file.cast<py::buffer>().request();
    const py::gil_scoped_release release;
    return function(
        MemoryBytes({static_cast<char*>(content.ptr), static_cast<size_t>(content.size)}));
  }
  const PythonBytes bytes(file);
  const py::gil_scoped_release release;
  return function(bytes);
}

py::tuple Read(const Decoder& decoder, const py::object& file, std::array<int64_t, 4> clip) {
  const Recording found = WithBytes(file, [&](const Bytes& bytes) {
    return decoder.Read(bytes, {clip[0], clip[1], clip[2], clip[3]});
  });
  return py::make_tuple(py::array_t<float>(found.samples.size(), found.samples.data()),
                        found.sample_rate);
}

py::tuple Measure(const Decoder& decoder, const py::object& file) {
  const Measurement found =
      WithBytes(file, [&](const Bytes& bytes) { return decoder.Measure(bytes); });
  return py::make_tuple(found.num_samples, found.sample_rate, found.channels, found.damage);
}

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast>;

Floats Resample(const Floats& samples, int64_t rate, int64_t new_rate) {
  if (std::min(rate, new_rate) < kMinRate || std::max(rate, new_rate) > kMaxRate) {
    throw py::value_error("a sample rate is out of range");
  }
  if (rate == new_rate) return samples;
  Floats resampled(samples.size() * new_rate / rate);
  float* out = resampled.mutable_data();
  {
    const py::gil_scoped_release release;
    Apply(*FilterBetween(rate, new_rate), samples.data(), samples.size(), out, resampled.size());
  }
  return resampled;
}

// stat(), but faster for consecutive files in one folder, whose path is resolved only once.
class CachedStat {
 public:
  ~CachedStat() { CloseFolder(); }

  int operator()(const std::string& path, struct stat* status) {
    const size_t name = path.rfind('/') + 1;
    if (path.compare(0, name, folder_)) {
      CloseFolder();
      folder_ = path.substr(0, name);
    } else if (descriptor_ < 0) {
      descriptor_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    if (descriptor_ < 0 || name == path.size()) return stat(path.c_str(), status);
    return fstatat(descriptor_, &path[name], status, 0);
  }

 private:
  void CloseFolder() {
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = -1;
  }

  std::string folder_;
  int descriptor_ = -1;
};

using Integers = py::array_t<int64_t, py::array::c_style | py::array::forcecast>;

// Returns [paths, 2]: each file's size and mode packed together, and its modification time in
// nanoseconds. Path i is data[starts[i]:ends[i]]. A URL gets (0, 0), and a failure (-errno, 1).
Integers Stamps(const py::array_t<uint8_t, py::array::c_style>& data, const Integers& starts,
                const Integers& ends) {
  if (starts.size() != ends.size()) throw py::value_error("starts and ends differ in size");
  Integers stamps({starts.size(), py::ssize_t{2}});
  int64_t* out = stamps.mutable_data();
  const std::string_view paths(reinterpret_cast<const char*>(data.data()), data.size());
  const py::gil_scoped_release release;
  CachedStat cached_stat;
  for (py::ssize_t i = 0; i < starts.size(); ++i, out += 2) {
    const std::string path(paths.substr(starts.data()[i], ends.data()[i] - starts.data()[i]));
    struct stat status;
    if (path.find("://") != path.npos) {
      out[0] = out[1] = 0;
    } else if (cached_stat(path, &status)) {
      out[0] = -errno, out[1] = 1;
    } else {
      out[0] = static_cast<uint64_t>(status.st_size) << 16 | status.st_mode;
      // Never 0, which means unknown: archives do give their files that time.
      out[1] = (status.st_mtim.tv_sec * uint64_t{1000000000} + status.st_mtim.tv_nsec) | 1;
    }
  }
  return stamps;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  const auto& unreadable = py::register_local_exception<Unreadable>(module, "Unreadable");
  py::register_local_exception<UnknownFormat>(module, "UnknownFormat", unreadable);
  py::class_<Decoder>(module, "Decoder", py::module_local())
      .def(py::init<const std::string&>())
      .def("read", Read)
      .def("measure", Measure);
  module.def("read_record", [](const py::object& file, int64_t offset) {
    return py::bytes(
        WithBytes(file, [&](const Bytes& bytes) { return ReadRecord(bytes, offset); }));
  });
  module.def("find_feature", [](std::string_view example, std::string_view name) -> py::object {
    const auto found = FindFeature(example, name);
    return found ? py::bytes(*found) : py::object(py::none());
  });
  module.def("snappy_restarts", SnappyRestarts, py::call_guard<py::gil_scoped_release>());
  module.def("snappy_value", [](const py::object& data, size_t skip) {
    return py::bytes(WithBytes(
        data, [&](const Bytes& bytes) { return SnappyValue(bytes.Read(0, bytes.Size()), skip); }));
  });
  module.def("masked_crc", MaskedCrc);
  module.def("resample", Resample);
  module.def("stamps", Stamps);
}

}  // namespace asrkit
