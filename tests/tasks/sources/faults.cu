// Each kernel doubles x, in blocks of 128. A comment names the tool that must report its line.
constexpr int kBlock = 128;

__device__ int place() { return blockIdx.x * kBlock + threadIdx.x; }

__global__ void right(const float* x, float* y, const float* spare, int n) {
  __shared__ float tile[kBlock];
  tile[threadIdx.x] = place() < n ? x[place()] : 0;
  __syncthreads();
  if ((place() ^ 64) < n) y[place() ^ 64] = 2 * tile[threadIdx.x ^ 64];
}

__global__ void writes_one_too_many(const float* x, float* y, const float* spare, int n) {
  float twice = place() < n ? 2 * x[place()] : 0;
  if (place() <= n) y[place()] = twice;  // memcheck
}

__global__ void loads_a_whole_tile(const float* x, float* y, const float* spare, int n) {
  __shared__ volatile float tile[kBlock];
  tile[threadIdx.x] = x[place()];  // memcheck
  if (place() < n) y[place()] = 2 * tile[threadIdx.x];
}

__global__ void reads_too_early(const float* x, float* y, const float* spare, int n) {
  __shared__ volatile float tile[kBlock];
  tile[threadIdx.x] = place() < n ? x[place()] : 0;  // racecheck
  float theirs = tile[threadIdx.x ^ 64];
  if ((place() ^ 64) < n) y[place() ^ 64] = 2 * theirs;
}

__global__ void overwrites_too_early(const float* x, float* y, const float* spare, int n) {
  __shared__ volatile float tile[kBlock];
  tile[threadIdx.x] = place() < n ? x[place()] : 0;
  __syncthreads();
  float theirs = tile[threadIdx.x ^ 64];
  tile[threadIdx.x] = 0;  // racecheck
  if ((place() ^ 64) < n) y[place() ^ 64] = 2 * theirs;
}

__global__ void adds_unwritten_memory(const float* x, float* y, const float* spare, int n) {
  float extra = spare[threadIdx.x];  // initcheck
  if (place() < n) y[place()] = 2 * x[place()] + extra;
}

__global__ void adds_unwritten_shared_memory(const float* x, float* y, const float* spare, int n) {
  __shared__ volatile float tile[kBlock];
  float extra = tile[threadIdx.x];  // initcheck
  if (place() < n) y[place()] = 2 * x[place()] + extra;
}

__global__ void leaves_itself_out_of_the_mask(const float* x, float* y, const float* spare, int n) {
  unsigned mask = __ballot_sync(~0u, threadIdx.x % 32 < 16);
  if (threadIdx.x % 32 <= 16) __syncwarp(mask);  // synccheck
  if (place() < n) y[place()] = 2 * x[place()];
}
