#include "kernel.h"

#include <algorithm>
#include <cctype>
#include <cstdio>

#include "block_pool.h"

namespace asrkit {
namespace {

constexpr int64_t kUnknown = -1;
using Sizes = std::map<char, int64_t>;
using ShapeHandle = std::shared_ptr<TF_ShapeHandle>;

class Status {
 public:
  operator TF_Status*() const { return status_.get(); }
  void Check() const {
    if (TF_GetCode(*this) != TF_OK) throw Error(TF_GetCode(*this), TF_Message(*this));
  }

 private:
  std::shared_ptr<TF_Status> status_{TF_NewStatus(), TF_DeleteStatus};
};

ShapeHandle Own(TF_ShapeHandle* shape) { return {shape, TF_DeleteShapeHandle}; }

TF_Tensor* NewPooledTensor(TF_DataType type, const std::vector<int64_t>& shape, size_t bytes) {
  static BlockPool& pool = *new BlockPool;  // Outlives every tensor.
  const BlockPool::Block block = pool.Take(bytes);
  const auto give_back = [](void* data, size_t, void* block_bytes) {
    pool.GiveBack({data, reinterpret_cast<size_t>(block_bytes)});
  };
  return TF_NewTensor(type, shape.data(), shape.size(), block.data, bytes, give_back,
                      reinterpret_cast<void*>(block.bytes));
}

int64_t SizeOf(char axis, const Sizes& sizes) {
  if (std::isdigit(axis)) return axis - '0';
  const auto found = sizes.find(axis);
  return found == sizes.end() ? kUnknown : found->second;
}

// Checks `shape` against the sizes seen so far, and adds its own to them.
void Bind(const Port& port, const std::vector<int64_t>& shape, Sizes& sizes) {
  bool fits = shape.size() == port.axes.size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    const int64_t size = SizeOf(port.axes[i], sizes);
    fits = size == kUnknown || shape[i] == kUnknown || size == shape[i];
  }
  if (!fits) {
    std::string expected, actual;
    for (const char axis : port.axes) {
      const int64_t size = SizeOf(axis, sizes);
      expected += Concat(expected.empty() ? "" : ", ", size < 0 ? Concat(axis) : Concat(size));
    }
    for (const int64_t size : shape) {
      actual += Concat(actual.empty() ? "" : ", ", size < 0 ? "?" : Concat(size));
    }
    Require(false, port.name, " must have shape [", expected, "], but has shape [", actual, "]");
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != kUnknown) sizes[port.axes[i]] = shape[i];
  }
}

int Position(const std::vector<Port>& ports, const std::string& name) {
  const auto port =
      std::find_if(ports.begin(), ports.end(), [&](const Port& p) { return p.name == name; });
  Require(port != ports.end(), "the op has no tensor named ", name);
  return port - ports.begin();
}

// Returns the sizes of those axes that are known when the graph is built.
Sizes BindStaticInputs(const Signature& signature, TF_ShapeInferenceContext* context) {
  Sizes sizes;
  const Status status;
  const std::shared_ptr<TF_DimensionHandle> dim(TF_NewDimensionHandle(), TF_DeleteDimensionHandle);
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const ShapeHandle input = Own(TF_NewShapeHandle());
    TF_ShapeInferenceContextGetInput(context, i, input.get(), status);
    status.Check();
    if (!TF_ShapeInferenceContextRankKnown(context, input.get())) continue;
    std::vector<int64_t> shape(TF_ShapeInferenceContextRank(context, input.get()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      TF_ShapeInferenceContextDim(context, input.get(), axis, dim.get());
      shape[axis] = TF_DimensionHandleValue(dim.get());
    }
    Bind(signature.inputs[i], shape, sizes);
  }
  return sizes;
}

}  // namespace

int64_t Attrs::Int(const char* name) const {
  const Status status;
  int64_t value = 0;
  TF_OpKernelConstruction_GetAttrInt64(context_, name, &value, status);
  status.Check();
  return value;
}

float Attrs::Float(const char* name) const {
  const Status status;
  float value = 0;
  TF_OpKernelConstruction_GetAttrFloat(context_, name, &value, status);
  status.Check();
  return value;
}

std::string Attrs::String(const char* name) const {
  const Status status;
  int32_t list_size = 0, size = 0;
  TF_OpKernelConstruction_GetAttrSize(context_, name, &list_size, &size, status);
  status.Check();
  std::string value(size, '\0');
  TF_OpKernelConstruction_GetAttrString(context_, name, value.data(), size, status);
  status.Check();
  return value;
}

Call::Call(const Signature& signature, TF_OpKernelContext* context)
    : signature_(signature), context_(context) {
  const Status status;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context, i, &tensor, status);
    status.Check();
    tensors_.emplace_back(tensor, TF_DeleteTensor);
    std::vector<int64_t> shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor, axis);
    Bind(signature.inputs[i], shape, sizes_);
  }
}

const TF_Tensor* Call::Find(const std::string& name) const {
  return tensors_[Position(signature_.inputs, name)].get();
}

std::vector<std::string> Call::Strings(const std::string& name) const {
  const TF_Tensor* tensor = Find(name);
  std::vector<std::string> strings(TF_Dim(tensor, 0));
  for (size_t i = 0; i < strings.size(); ++i) {
    const size_t offset = i * (TF_TensorByteSize(tensor) / strings.size());
    const auto* string = reinterpret_cast<const TF_TString*>(Input<char>(name) + offset);
    strings[i].assign(TF_StringGetDataPointer(string), TF_StringGetSize(string));
  }
  return strings;
}

const int32_t* Call::Lengths(const std::string& name, char axis) const {
  const int32_t* lengths = Input<int32_t>(name);
  for (int64_t i = 0, count = TF_Dim(Find(name), 0); i < count; ++i) {
    Require(0 <= lengths[i] && lengths[i] <= Size(axis), name, "[", i, "] is ", lengths[i],
            ", but must be between 0 and the padded length, ", Size(axis));
  }
  return lengths;
}

void* Call::Allocate(const std::string& name) {
  const int position = Position(signature_.outputs, name);
  const Port& port = signature_.outputs[position];
  std::vector<int64_t> shape;
  size_t bytes = port.type == "int16" ? 2 : 4;
  for (const char axis : port.axes) {
    shape.push_back(SizeOf(axis, sizes_));
    bytes *= shape.back();
  }
  const Status status;
  const TF_DataType type = port.type == "float"   ? TF_FLOAT
                           : port.type == "int16" ? TF_INT16
                                                  : TF_INT32;
  const bool is_pooled = bytes >= BlockPool::kLeastBytes;
  TF_Tensor* tensor = is_pooled ? NewPooledTensor(type, shape, bytes)
                                : TF_AllocateOutput(context_, position, type, shape.data(),
                                                    shape.size(), bytes, status);
  if (is_pooled) TF_SetOutput(context_, position, tensor, status);
  if (tensor) tensors_.emplace_back(tensor, TF_DeleteTensor);
  status.Check();
  return TF_TensorData(tensor);
}

namespace internal {

void InferShapes(const Signature& signature, TF_ShapeInferenceContext* context, TF_Status* status) {
  Guard(
      [&] {
        const Sizes sizes = BindStaticInputs(signature, context);
        for (size_t i = 0; i < signature.outputs.size(); ++i) {
          const ShapeHandle shape = Own(TF_ShapeInferenceContextScalar(context));
          for (const char axis : signature.outputs[i].axes) {
            const ShapeHandle last =
                Own(TF_ShapeInferenceContextVectorFromSize(context, SizeOf(axis, sizes)));
            TF_ShapeInferenceContextConcatenateShapes(context, shape.get(), last.get(), shape.get(),
                                                      status);
          }
          TF_ShapeInferenceContextSetOutput(context, i, shape.get(), status);
        }
      },
      [&](TF_Status* error) { TF_SetStatus(status, TF_GetCode(error), TF_Message(error)); });
}

void Guard(const std::function<void()>& body, const std::function<void(TF_Status*)>& fail) {
  // The prefix lets the command line find the message among TensorFlow's additions.
  const auto report = [&](TF_Code code, const char* message) {
    const Status status;
    TF_SetStatus(status, code, Concat("asrkit: ", message, "\n").c_str());
    fail(status);
  };
  try {
    body();
  } catch (const Error& error) {
    report(error.code, error.what());
  } catch (const std::bad_alloc&) {
    report(TF_RESOURCE_EXHAUSTED, "out of memory");
  } catch (const std::exception& error) {
    report(TF_INVALID_ARGUMENT, error.what());
  }
}

void Register(const Signature& signature, void (*infer)(TF_ShapeInferenceContext*, TF_Status*),
              void* (*create)(TF_OpKernelConstruction*),
              void (*compute)(void*, TF_OpKernelContext*), void (*destroy)(void*)) {
  const char* name = signature.name.c_str();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const Port& port : signature.inputs) {
    TF_OpDefinitionBuilderAddInput(op, Concat(port.name, ": ", port.type).c_str());
  }
  for (const Port& port : signature.outputs) {
    TF_OpDefinitionBuilderAddOutput(op, Concat(port.name, ": ", port.type).c_str());
  }
  for (const std::string& attr : signature.attrs) TF_OpDefinitionBuilderAddAttr(op, attr.c_str());
  TF_OpDefinitionBuilderSetIsStateful(op, signature.stateful);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, infer);
  const Status status;
  TF_RegisterOpDefinition(op, status);
  if (TF_GetCode(status) == TF_OK) {
    TF_RegisterKernelBuilder(name, TF_NewKernelBuilder(name, "CPU", create, compute, destroy),
                             status);
  }
  if (TF_GetCode(status) != TF_OK) {
    std::fprintf(stderr, "asrkit: cannot register %s: %s\n", name, TF_Message(status));
  }
}

}  // namespace internal
}  // namespace asrkit
