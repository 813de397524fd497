// Matrix products for use inside kernels, since TensorFlow's C API offers none.
#pragma once

#include <cstdint>

namespace asrkit {

// A view of floats, whose element (i, j) is data[i * row_stride + j * column_stride].
struct Matrix {
  Matrix Transposed() const { return {data, column_stride, row_stride}; }
  // Returns the view that starts at element (i, j).
  Matrix From(int64_t i, int64_t j) const {
    return {data + i * row_stride + j * column_stride, row_stride, column_stride};
  }

  const float* data;
  int64_t row_stride, column_stride = 1;
};

// out = start + a b, where a is [rows, inner] and b is [inner, columns].
struct Product {
  int64_t rows, inner, columns;
  Matrix a, b;
  float* out;
  int64_t out_stride;
  // The initial values, in contiguous rows: `out` itself, a bias with `row_stride` 0, or null for
  // zeros.
  Matrix start = {nullptr, 0};
};

// Computes a product. An element's rounding depends neither on the threads nor on the other rows
// and columns.
void Multiply(const Product& product, int threads = 1);

// Adds the rows of a [count, size] matrix to `sum`.
void AddRows(const float* rows, int64_t count, int64_t size, float* sum);

}  // namespace asrkit
