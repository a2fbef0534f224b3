constexpr int kRows = 64;

// Divides each column by its root mean square. A thread keeps its column in registers.
__global__ void __launch_bounds__(256, 1) normalise(const float* x, float* y, int width) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  float kept[kRows], squares = 0;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    kept[row] = x[row * width + column];
    squares += kept[row] * kept[row];
  }
  const float factor = rsqrtf(squares / kRows);
#pragma unroll
  for (int row = 0; row < kRows; ++row) y[row * width + column] = kept[row] * factor;
}
