// The subset of the CUDA runtime that runs the kernel's unmodified source on the CPU.
//
// Each thread of a block is a coroutine that runs until its next barrier. One thread is therefore
// always as far ahead as the barriers allow, and a missing barrier fails deterministically.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(thread_count)

using std::min;

struct dim3 {
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    unsigned x, y, z;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaMemcpyKind { cudaMemcpyHostToDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

static dim3 threadIdx, blockIdx, blockDim;

namespace shim {
struct Thread {
    ucontext_t context;
    bool is_finished;
    char stack[1 << 13];
};
static ucontext_t scheduler;
static Thread* current_thread;
static std::function<void()> kernel_body;

static void run_thread() {
    kernel_body();
    current_thread->is_finished = true;
}

static void run_block(std::vector<Thread>& threads) {
    for (Thread& thread : threads) {
        getcontext(&thread.context);
        thread.context.uc_stack = {thread.stack, 0, sizeof thread.stack};
        thread.context.uc_link = &scheduler;
        thread.is_finished = false;
        makecontext(&thread.context, run_thread, 0);
    }
    while (!threads[0].is_finished) {
        for (unsigned index = 0; index < threads.size(); ++index) {
            threadIdx = dim3(index % blockDim.x, index / blockDim.x);
            current_thread = &threads[index];
            swapcontext(&scheduler, &current_thread->context);
            const bool has_diverged = current_thread->is_finished != threads[0].is_finished;
            if (has_diverged) std::abort();
        }
    }
}
}  // namespace shim

static void __syncthreads() { swapcontext(&shim::current_thread->context, &shim::scheduler); }

template <typename T>
T __ldg(const T* address) {
    return *address;
}

// The launch below needs the kernel's parameter type and shared memory layout.
#include "shift_expand.cuh"

namespace shiftwatch {
float partial_sums[MAX_SPLIT_COUNT][TILE_OUTPUTS][TILE_POSITIONS];
}

// Only the `const void*` overload, which every CUDA version has.
inline cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** parameters,
                                    size_t shared_bytes, cudaStream_t) {
    using shiftwatch::KernelArguments;
    using shiftwatch::partial_sums;
    if (shared_bytes != block.y * sizeof partial_sums[0]) return cudaErrorInvalidValue;
    const auto kernel = reinterpret_cast<void (*)(KernelArguments)>(const_cast<void*>(function));
    shim::kernel_body = [&] { kernel(*static_cast<KernelArguments*>(parameters[0])); };
    blockDim = block;
    std::vector<shim::Thread> threads(block.x * block.y);
    for (unsigned index = 0; index < grid.x * grid.y * grid.z; ++index) {
        blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
        std::memset(partial_sums, 0xff, sizeof partial_sums);  // NaN, to expose uninitialized reads
        shim::run_block(threads);
    }
    return cudaSuccess;
}

inline cudaError_t cudaGetDevice(int* device) {
    *device = 0;
    return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
    *value = MULTIPROCESSOR_COUNT;  // defined on the compiler's command line
    return cudaSuccess;
}
inline cudaError_t cudaMalloc(void** memory, size_t size_bytes) {
    *memory = std::malloc(size_bytes);
    return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* destination, const void* source, size_t size_bytes,
                              cudaMemcpyKind) {
    std::memcpy(destination, source, size_bytes);
    return cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline void cudaFree(void* memory) { std::free(memory); }
