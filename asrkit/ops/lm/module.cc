// The part of the Python module asrkit.ops._search that makes and reads n-gram models.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <system_error>

#include "arpa.h"
#include "kneser_ney.h"

namespace asrkit {

namespace py = pybind11;
template <class T>
using Shared = py::class_<T, std::shared_ptr<T>>;

void DefineNgrams(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
    }
  });
  Shared<Ngram>(module, "Ngram")
      .def_property_readonly("words", [](const Ngram& model) { return model.words.spellings(); })
      .def("scores",
           [](const Ngram& model, const std::vector<std::string>& words) {
             std::vector<float> scores;
             Node history = model.start;
             for (const std::string& word : words) {
               scores.push_back(model.Score(history, model.Find(word)));
             }
             scores.push_back(model.Score(history, model.end));
             return scores;
           })
      .def("typical_words", &Ngram::TypicalWords)
      .def_readonly("start", &Ngram::start)
      .def("step",
           [](const Ngram& model, Node history, const std::string& word) {
             if (history >= model.entries.size()) throw std::invalid_argument("no such history");
             const float score = model.Score(history, model.Find(word));
             return std::pair(score, model.Shortened(history));
           })
      .def("store", &Ngram::Store)
      .def_static("map", &Ngram::Map)
      .def("is_like", &AreAlike)
      .def("mix", &Mix);
  Shared<ArpaReader>(module, "ArpaReader")
      .def(py::init())
      .def_readonly("repeats", &ArpaReader::repeats)
      .def_readonly("first_repeat_line", &ArpaReader::first_repeat_line)
      .def("read", &ArpaReader::Read)
      .def("finish", &ArpaReader::Finish);
  Shared<ArpaWriter>(module, "ArpaWriter")
      .def(py::init<std::shared_ptr<Ngram>>())
      .def_readonly("counts", &ArpaWriter::counts)
      .def("next", [](ArpaWriter& writer) { return py::bytes(writer.Next()); });
  Shared<TextWords>(module, "TextWords").def(py::init()).def("limit", &TextWords::Limit);
  Shared<Text>(module, "Text")
      .def(py::init<std::shared_ptr<TextWords>, int, bool>())
      .def("add", &Text::Add)
      .def("estimate", [](const Text& text, std::vector<uint64_t> thresholds, int descriptor,
                          uint64_t part_size) {
        const auto poll = [] {
          if (PyErr_CheckSignals()) throw py::error_already_set();
        };
        return Estimate(text, {std::move(thresholds), descriptor, part_size, poll});
      });
}

}  // namespace asrkit
