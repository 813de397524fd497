// Matrix products, for kernels that need them between other work. The C API lends none.
#pragma once

#include <cstdint>

namespace asrkit {

// Element (i, j) is data[i * down + j * across].
struct Matrix {
  Matrix Transposed() const { return {data, across, down}; }
  Matrix From(int64_t i, int64_t j) const { return {data + i * down + j * across, down, across}; }

  const float* data;
  int64_t down, across = 1;
};

// out = start + a b, where a is [rows, inner] and b is [inner, columns].
struct Product {
  int64_t rows, inner, columns;
  Matrix a, b;
  float* out;
  int64_t out_down;
  // Its rows are contiguous. It may be `out` itself, or a bias with `down` 0. Null is zeros.
  Matrix start = {nullptr, 0};
};

// An element's rounding depends neither on the threads nor on the other rows and columns.
void Multiply(const Product& product, int threads = 1);

// Adds the rows of a [count, size] matrix to `sum`.
void AddRows(const float* rows, int64_t count, int64_t size, float* sum);

}  // namespace asrkit
