// out = a * x + y, in fp32.

#include <cuda_runtime.h>

constexpr int kThreads = 256;

__global__ void axpy_kernel(float a, const float4* x, const float4* y, float4* out, long count) {
  const long index = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) {
    const float4 p = x[index], q = y[index];
    out[index] = make_float4(a * p.x + q.x, a * p.y + q.y, a * p.z + q.z, a * p.w + q.w);
  }
}

// `count` is in groups of four values.
extern "C" int axpy(float a, const float4* x, const float4* y, float4* out, long count,
                    cudaStream_t stream) {
  axpy_kernel<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(a, x, y, out, count);
  return cudaGetLastError();
}
