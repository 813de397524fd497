// Turns a C++ class into a TensorFlow op, through the C API.
//
// An op is a class with a static `Describe()`, a constructor from `Attrs` and a const `Compute`.
// Its Signature gives each axis a letter. The letters are the op's shape function, and are checked
// again on every call, so `Compute` may rely on them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tf_c_api.h"

namespace asrkit {

// One input or output tensor of an op.
struct Port {
  std::string name;
  std::string type;  // As TensorFlow names it: "float", "int32", "int64", "string".
  std::string axes;  // A character each. Equal letters have equal sizes. A digit is that size.
};

// An op's name, tensors and attributes.
struct Signature {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::string> attrs = {};  // In TensorFlow's syntax, such as "threads: int >= 1".
  bool stateful = false;
};

// Thrown by kernels, and handed to TensorFlow as a failed status.
struct Error : std::runtime_error {
  Error(TF_Code code, const std::string& message) : std::runtime_error(message), code(code) {}
  TF_Code code;
};

template <class... Parts>
std::string Concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Fails the op with InvalidArgument, and the parts of `message` joined, unless `condition` holds.
template <class... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) throw Error(TF_INVALID_ARGUMENT, Concat(message...));
}

// The attributes of one node, by name.
class Attrs {
 public:
  explicit Attrs(TF_OpKernelConstruction* context) : context_(context) {}
  int64_t Int(const char* name) const;
  float Float(const char* name) const;
  std::string String(const char* name) const;

 private:
  TF_OpKernelConstruction* context_;
};

// The tensors of one call, by the names in the signature.
class Call {
 public:
  Call(const Signature& signature, TF_OpKernelContext* context);

  int64_t Size(char axis) const { return sizes_.at(axis); }
  // Gives the size of an axis that only outputs have. Call it before `Output`.
  void SetSize(char axis, int64_t size) { sizes_[axis] = size; }

  template <class T>
  const T* Input(const std::string& name) const {
    return static_cast<const T*>(TF_TensorData(Find(name)));
  }
  std::vector<std::string> Strings(const std::string& name) const;
  // Returns an int32 input vector, having checked that its entries lie in [0, Size(axis)].
  const int32_t* Lengths(const std::string& name, char axis) const;

  // Allocates an output, float, int32 or int16, and returns its memory, which is not initialised.
  template <class T>
  T* Output(const std::string& name) {
    static_assert(sizeof(T) == 4 || std::is_same_v<T, int16_t>);
    return static_cast<T*>(Allocate(name));
  }

 private:
  const TF_Tensor* Find(const std::string& name) const;
  void* Allocate(const std::string& name);

  const Signature& signature_;
  TF_OpKernelContext* context_;
  std::map<char, int64_t> sizes_;
  std::vector<std::shared_ptr<TF_Tensor>> tensors_;  // The inputs in order, then outputs.
};

namespace internal {
void InferShapes(const Signature&, TF_ShapeInferenceContext*, TF_Status*);
// Runs `body`, and passes what it throws to `fail`: no exception may cross the C API.
void Guard(const std::function<void()>& body, const std::function<void(TF_Status*)>& fail);
void Register(const Signature&, void (*infer)(TF_ShapeInferenceContext*, TF_Status*),
              void* (*create)(TF_OpKernelConstruction*),
              void (*compute)(void*, TF_OpKernelContext*), void (*destroy)(void*));
}  // namespace internal

// Registers an op and its CPU kernel. Call it once for each op, from a static initialiser.
template <class Op>
bool Register() {
  static const Signature& signature = *new Signature(Op::Describe());  // Outlives all threads.
  internal::Register(
      signature,
      [](TF_ShapeInferenceContext* context, TF_Status* status) {
        internal::InferShapes(signature, context, status);
      },
      [](TF_OpKernelConstruction* context) -> void* {
        Op* op = nullptr;
        internal::Guard([&] { op = new Op(Attrs(context)); },
                        [&](TF_Status* error) { TF_OpKernelConstruction_Failure(context, error); });
        return op;
      },
      [](void* op, TF_OpKernelContext* context) {
        internal::Guard(
            [&] {
              Call call(signature, context);
              static_cast<const Op*>(op)->Compute(call);
            },
            [&](TF_Status* error) { TF_OpKernelContext_Failure(context, error); });
      },
      [](void* op) { delete static_cast<Op*>(op); });
  return true;
}

}  // namespace asrkit
