// The Python module asrkit.ops._search. Its types are in ../_search.pyi.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "alignment.h"
#include "attention_search.h"
#include "tdt_search.h"

// A token and a result are plain tuples in Python.
namespace pybind11::detail {

template <>
struct type_caster<asrkit::Token> {
  PYBIND11_TYPE_CASTER(asrkit::Token, const_name("Token"));
  static handle cast(const asrkit::Token& token, return_value_policy, handle) {
    return pybind11::make_tuple(token.id, token.first_frame, token.last_frame, token.log_prob)
        .release();
  }
};

template <>
struct type_caster<asrkit::Result> {
  PYBIND11_TYPE_CASTER(asrkit::Result, const_name("Result"));
  static handle cast(const asrkit::Result& result, return_value_policy, handle) {
    return pybind11::make_tuple(result.tokens, result.score).release();
  }
};

}  // namespace pybind11::detail

namespace asrkit {

void DefineNgrams(pybind11::module_& module);  // In ../lm/module.cc.

namespace {

namespace py = pybind11;
using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;
using Strings = std::vector<std::string>;
using Ids = std::vector<int32_t>;
template <class T, class... Base>
using Shared = py::class_<T, Base..., std::shared_ptr<T>>;

// Throws on a wrong rank, and on NaN, which would break the sorting of a beam.
void Check(const Array& array, int rank) {
  if (array.ndim() != rank) throw std::invalid_argument("an array has the wrong rank");
  const auto is_finite = [](float value) { return std::abs(value) < 1e20f; };
  if (std::count_if(array.data(), array.data() + array.size(), is_finite) < array.size()) {
    throw std::overflow_error("the model gives NaN or infinity");
  }
}

// Returns a copy of an array's values.
std::vector<float> Checked(const Array& array, int rank) {
  Check(array, rank);
  return {array.data(), array.data() + array.size()};
}

// Calls `work` on a matrix, without the GIL.
template <class Work>
auto WithMatrix(const Array& array, Work work) {
  const std::vector<float> values = Checked(array, 2);
  const Matrix matrix = {values.data(), array.shape(0), array.shape(1)};
  const py::gil_scoped_release unlocked;
  return work(matrix);
}

Prefix PrefixOf(const Fusion& fusion, const Ids& ids) {
  Prefix prefix = EmptyPrefix(fusion);
  for (const int32_t id : ids) {
    if (id < 0 || id >= fusion.vocabulary()) throw std::invalid_argument("no such token");
    prefix = prefix.Then(id, fusion);
  }
  return prefix;
}

void DefineScores(py::module_& module) {
  Shared<WordScores>(module, "WordScores")
      .def(py::init<std::shared_ptr<Ngram>, const Strings&, const Strings&, float, float>())
      .def(py::init<std::shared_ptr<Ngram>, const Strings&, const Strings&, float, float, bool>())
      .def_static("of_lexicon",
                  [](std::shared_ptr<Ngram> model, const Strings& words, const Strings& spellings,
                     const std::vector<float>& scores, float weight, float word_bonus) {
                    std::vector<WordScores::Pronunciation> lexicon;
                    for (size_t i = 0; i < words.size(); ++i) {
                      lexicon.push_back({spellings.at(i), model->Find(words[i]), scores.at(i)});
                    }
                    return std::make_shared<WordScores>(model, lexicon, weight, word_bonus);
                  });
  Shared<Folding>(module, "Folding")
      .def(py::init<std::string, std::unordered_map<uint32_t, std::string>>())
      .def("words", [](const Folding& folding,
                       const std::string& text) { return py::bytes(folding.Fold(text, false)); })
      .def("phrase", [](const Folding& folding, const std::string& text) {
        return py::bytes(folding.Fold(text, true));
      });
  py::class_<TokenScores>(module, "TokenScores")
      .def(py::init([](std::shared_ptr<Ngram> model, const Strings& words, float weight) {
        TokenScores scores = {model, {}, weight * std::log(10.f)};
        for (const std::string& word : words) scores.words.push_back(model->Find(word));
        return scores;
      }));
  Shared<Fusion>(module, "Fusion")
      .def(py::init([](Strings spellings, std::shared_ptr<WordScores> words,
                       const std::map<std::string, float>& bonuses,
                       const std::set<std::string>& unspaced, std::shared_ptr<Folding> folding,
                       std::vector<float> token_bonuses, const TokenScores* tokens) {
             if (spellings.empty()) throw std::invalid_argument("there must be a blank");
             std::vector<PhraseScores::Phrase> phrases;
             for (const auto& [text, bonus] : bonuses) {
               phrases.push_back({text, bonus, unspaced.count(text) > 0});
             }
             return std::make_shared<Fusion>(std::move(spellings), words, phrases, folding,
                                             std::move(token_bonuses),
                                             tokens ? *tokens : TokenScores{});
           }),
           py::arg("spellings"), py::arg("words"), py::arg("bonuses"),
           py::arg("unspaced") = std::set<std::string>(), py::arg("folding") = nullptr,
           py::arg("token_bonuses") = std::vector<float>(), py::arg("tokens") = nullptr)
      .def_property_readonly("is_empty", &Fusion::is_empty)
      .def_property_readonly("has_words", &Fusion::has_words)
      .def_property_readonly("has_token_ngrams", &Fusion::has_token_ngrams)
      .def_property_readonly("is_folded", &Fusion::is_folded)
      .def("bonus_bounds",
           [](const Fusion& fusion, const Ids& ids) {
             return fusion.BonusBounds(PrefixOf(fusion, ids).state);
           })
      .def("score_so_far",
           [](const Fusion& fusion, const Ids& ids) { return PrefixOf(fusion, ids).bonus; })
      .def("score", [](const Fusion& fusion, const Ids& ids) {
        const Prefix prefix = PrefixOf(fusion, ids);
        return prefix.bonus + fusion.Finish(prefix.state);
      });
}

void DefineFrameSearches(py::module_& module) {
  Shared<FrameSearch>(module, "FrameSearch")
      .def("advance",
           [](FrameSearch& search, const Array& frames) {
             WithMatrix(frames, [&](const Matrix& matrix) { search.Advance(matrix); });
           })
      .def("results", &FrameSearch::Results)
      .def("best", &FrameSearch::Best)
      .def_property_readonly("settled", &FrameSearch::settled);
  Shared<CtcSearch, FrameSearch>(module, "CtcSearch")
      .def(py::init([](std::shared_ptr<Fusion> fusion, size_t size, int32_t horizon) {
        return std::make_shared<CtcSearch>(fusion, BeamOptions{size, horizon});
      }));
  Shared<Joint>(module, "Joint")
      .def(py::init([](const Array& predictions, const Array& kernel, const Array& bias,
                       int64_t max_tokens_per_frame) {
        Joint joint = {predictions.shape(0), predictions.shape(1),    predictions.shape(2),
                       max_tokens_per_frame, Checked(predictions, 3), Checked(kernel, 2),
                       Checked(bias, 1)};
        if (kernel.shape(0) != joint.vocabulary || kernel.shape(1) != joint.dim ||
            bias.size() != joint.vocabulary) {
          throw std::invalid_argument("the joint's weights do not fit each other");
        }
        return joint;
      }));
  Shared<TransducerSearch, FrameSearch>(module, "TransducerSearch")
      .def(py::init([](std::shared_ptr<Fusion> fusion, size_t size, int32_t horizon,
                       std::shared_ptr<Joint> joint, const Ids& forbidden) {
             return std::make_shared<TransducerSearch>(
                 fusion, BeamOptions{size, horizon}, joint,
                 ForbiddenTokens(forbidden, fusion->vocabulary()));
           }),
           py::arg(), py::arg(), py::arg(), py::arg(), py::arg("forbidden") = Ids());
  module.def("align_ctc", [](const Array& log_probs, const Ids& ids) {
    return WithMatrix(log_probs, [&](const Matrix& matrix) { return AlignCtc(matrix, ids); });
  });
  module.def("align_transducer", [](const Joint& joint, const Array& frames, const Ids& ids) {
    return WithMatrix(frames,
                      [&](const Matrix& matrix) { return AlignTransducer(joint, matrix, ids); });
  });
}

void DefineTdt(py::module_& module) {
  using Layer = std::pair<Array, Array>;  // A kernel and a bias.
  const auto dense = [](const Layer& layer) {
    const auto& [kernel, bias] = layer;
    Check(kernel, 2), Check(bias, 1);
    if (kernel.shape(1) != bias.size()) throw std::invalid_argument("a bias has the wrong size");
    return Dense(kernel.data(), bias.data(), kernel.shape(0), kernel.shape(1));
  };
  Shared<TdtModel>(module, "TdtModel")
      .def(py::init([=](const Array& embedding, const std::vector<Layer>& lstms,
                        const Layer& projection, const Layer& output, const Layer& duration_output,
                        const Ids& durations, int64_t max_tokens_per_frame) {
        TdtModel model = {Checked(embedding, 2),  {},        dense(projection),   dense(output),
                          dense(duration_output), durations, max_tokens_per_frame};
        for (const Layer& each : lstms) model.lstms.push_back(dense(each));
        model.Check();
        return model;
      }));
  Shared<TdtSearch, FrameSearch>(module, "TdtSearch")
      .def(py::init([](std::shared_ptr<Fusion> fusion, size_t size, int32_t horizon,
                       std::shared_ptr<TdtModel> model, const Ids& forbidden) {
        return std::make_shared<TdtSearch>(fusion, BeamOptions{size, horizon}, model,
                                           ForbiddenTokens(forbidden, fusion->vocabulary()));
      }));
  module.def("search_tdt_greedily", [](const TdtModel& model, const std::vector<Array>& arrays,
                                       const Ids& forbidden, int threads) {
    std::vector<Matrix> utterances;
    for (const Array& each : arrays) {
      Check(each, 2);
      utterances.push_back({each.data(), each.shape(0), each.shape(1)});
    }
    const py::gil_scoped_release unlocked;
    return SearchGreedily(model, utterances, {forbidden, model.vocabulary()}, std::max(threads, 1));
  });
  module.def("align_tdt", [](const TdtModel& model, const Array& frames, const Ids& ids) {
    return WithMatrix(frames, [&](const Matrix& matrix) { return AlignTdt(model, matrix, ids); });
  });
}

void DefineAttentionSearch(py::module_& module) {
  Shared<AttentionSearch>(module, "AttentionSearch")
      .def(py::init([](std::shared_ptr<Fusion> fusion, size_t beam_size, size_t results,
                       int64_t max_tokens, double ctc_weight, const Array& ctc, bool per_token) {
             const AttentionSearch::Options options = {beam_size, results, max_tokens, ctc_weight,
                                                       per_token};
             return WithMatrix(ctc, [&](const Matrix& matrix) {
               return std::make_shared<AttentionSearch>(fusion, options, matrix);
             });
           }),
           py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg(),
           py::arg("per_token") = false)
      .def("step",
           [](AttentionSearch& search, const Array& log_probs) {
             const auto next =
                 WithMatrix(log_probs, [&](const Matrix& rows) { return search.Step(rows); });
             return std::pair(next.parents, next.tokens);
           })
      .def("results", &AttentionSearch::Results);
}

}  // namespace
}  // namespace asrkit

PYBIND11_MODULE(_search, module) {
  asrkit::DefineNgrams(module);
  asrkit::DefineScores(module);
  asrkit::DefineFrameSearches(module);
  asrkit::DefineTdt(module);
  asrkit::DefineAttentionSearch(module);
}
