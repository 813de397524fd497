"""What the native libraries are built from. Bazel and setup.py both read this file."""

FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-fvisibility=hidden",
    # These three let loops with selects and reductions vectorise. None breaks NaN handling.
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
]

LINK_FLAGS = ["-pthread", "-ldl"]

# Each library's path in the package, and its sources in asrkit/ops.
LIBRARIES = {
    "_pretrained/_preload": ["weights/preload.cc"],
    "corpus/_native": ["audio/corpus_module.cc", "audio/audio_file.cc", "audio/record.cc"],
    "ops/_levenshtein": ["search/edit_distance.cc"],
    "ops/_loopback": ["cluster/loopback.cc"],
    "ops/_search": [
        "search/module.cc",
        "lm/arpa.cc",
        "lm/kneser_ney.cc",
        "lm/module.cc",
        "lm/ngram.cc",
        "parallel.cc",
        "probabilities.cc",
        "search/alignment.cc",
        "search/attention_search.cc",
        "search/ctc_search.cc",
        "search/dense.cc",
        "search/frame_search.cc",
        "search/fusion.cc",
        "search/log_probs.cc",
        "search/tdt_alignment.cc",
        "search/tdt_model.cc",
        "search/tdt_search.cc",
        "search/transducer_search.cc",
        "search/word_scores.cc",
    ],
}

# The library of TensorFlow ops is built from the SOURCES in asrkit/ops, without NOT_KERNELS.
KERNELS = "ops/_kernels"
SOURCES = ["*.cc", "audio/*.cc", "fused/*.cc", "losses/*.cc"]
NOT_KERNELS = [sources[0] for sources in LIBRARIES.values()]

# The kernels are linked to an empty library of this name. The loader then finds the C API in
# whichever TensorFlow the process has imported. The real one would tie them to its C++ symbols.
TENSORFLOW = "libtensorflow_framework.so.2"
