// Small kernels, right and wrong, for testing the emulator itself.
struct Call {
  unsigned* out;
  unsigned long long with_barrier, unused;
};

extern "C" __global__ void reverse_block(const Call call) {
  __shared__ unsigned values[128];
  values[threadIdx.x] = threadIdx.x;
  if (call.with_barrier) __syncthreads();
  call.out[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void reverse_warp(const Call call) {
  __shared__ unsigned values[32];
  values[threadIdx.x] = threadIdx.x;
  if (call.with_barrier) __syncwarp();
  call.out[threadIdx.x] = values[31 - threadIdx.x];
}

extern "C" __global__ void take_tickets(const Call call) {
  call.out[1 + blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(call.out, 1u);
}

extern "C" __global__ void diverge(const Call) {
  if (threadIdx.x % 2) __syncwarp();
}
