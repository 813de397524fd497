// Checks each width of tile against three loops. Small whole numbers make both exact.
#include <cstdio>
#include <random>
#include <vector>

#include "fused/matrix_tiles.h"

using asrkit::Matrix;
using asrkit::Tiles;

int main() {
  std::mt19937 random(1);
  const auto numbers = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = random() % 7;
    return values;
  };
  int right = 0, all = 0;
  for (const auto multiply :
       {Tiles<4, 4>::Multiply, Tiles<8, 4>::Multiply, Tiles<16, 8>::Multiply}) {
    for (int round = 0; round < 200; ++round, ++all) {
      const int64_t rows = 1 + random() % 20, columns = 1 + random() % 120;
      const int64_t inner = 1 + random() % (round % 10 ? 9 : 500);
      const auto left = numbers(rows * inner), other = numbers(inner * columns);
      const Matrix a = round & 1 ? Matrix{left.data(), inner} : Matrix{left.data(), 1, rows};
      const Matrix b = round & 2 ? Matrix{other.data(), columns} : Matrix{other.data(), 1, inner};
      auto out = numbers(rows * columns), bias = numbers(columns), expected = out;
      const Matrix starts[] = {{nullptr, 0}, {bias.data(), 0}, {out.data(), columns}};
      const Matrix start = starts[round % 3];
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          float& sum = expected[i * columns + j] = start.data ? *start.From(i, j).data : 0;
          for (int64_t k = 0; k < inner; ++k) sum += *a.From(i, k).data * *b.From(k, j).data;
        }
      }
      multiply({rows, inner, columns, a, b, out.data(), columns, start});
      right += out == expected;
    }
  }
  std::printf("%d of %d right\n", right, all);
}
