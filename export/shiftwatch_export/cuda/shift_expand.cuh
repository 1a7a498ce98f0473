// A block's temporal shift, 1x1 expansion, folded batch norm and ReLU6, in one kernel.
//
// For each batch item this is a matrix product, output = relu6(weights * shifted + bias). The
// shift only selects the frame that each channel is read from, so `shifted` is never written.
// Device code only: C++14, CUDA 10.2, sm_53.
#pragma once

#include <cuda_fp16.h>

namespace shiftwatch {

// A thread block computes TILE_OUTPUTS output channels at TILE_POSITIONS spatial positions. Its
// blockDim.y warps split the input channels, and then add their partial sums (split-K).
// Every expansion in MobileNetV2, full or pruned, is a multiple of 16 channels wide.
constexpr int TILE_OUTPUTS = 16;
constexpr int TILE_POSITIONS = 32;
constexpr int MAX_SPLIT_COUNT = 16;
constexpr int UNROLL_COUNT = 4;

// Arithmetic on packs. A pack is the LANE_COUNT input channels that one multiply-add covers.
template <typename T>
struct Math;

template <>
struct Math<float> {
    using Pack = float;
    static constexpr int LANE_COUNT = 1;
    __device__ static float from_float(float value) { return value; }
    __device__ static Pack make_pack(const float* lanes) { return lanes[0]; }
    __device__ static Pack multiply_add(Pack a, Pack b, Pack sum) { return fmaf(a, b, sum); }
    __device__ static float sum_lanes(Pack sum) { return sum; }
};

// Packing channels instead of positions needs no alignment of an odd-sized plane, and halves the
// length of each FP16 sum.
template <>
struct Math<__half> {
    using Pack = __half2;
    static constexpr int LANE_COUNT = 2;
    __device__ static __half from_float(float value) { return __float2half(value); }
    __device__ static Pack make_pack(const __half* lanes) {
        return __halves2half2(lanes[0], lanes[1]);
    }
    __device__ static Pack multiply_add(Pack a, Pack b, Pack sum) { return __hfma2(a, b, sum); }
    __device__ static float sum_lanes(Pack sum) { return __low2float(sum) + __high2float(sum); }
};

struct Shape {
    int batch_size, channel_count;
    int fold;  // number of channels shifted in each direction
    int output_count, position_count;
};

// Tensors hold the kernel's type T, except `bias`.
struct KernelArguments {
    const void* next;      // (batch, channels, positions); channels [0, fold) are read
    const void* current;   // (batch, channels, positions); channels [2 * fold, channels) are read
    const void* previous;  // (batch, fold, positions): that frame's channels [fold, 2 * fold)
    const void* weights;   // (output tiles, packs, TILE_OUTPUTS, lanes), from pack_weights
    const float* bias;     // (outputs)
    void* output;          // (batch, outputs, positions)
    Shape shape;
};

// Reads one pack of the shifted tensor. __ldg is the only cached global load on sm_53.
template <typename T>
__device__ typename Math<T>::Pack load_shifted_pack(const KernelArguments& arguments,
                                                    int batch_index, int pack_index, int position) {
    const Shape& shape = arguments.shape;
    T lanes[Math<T>::LANE_COUNT];
#pragma unroll
    for (int lane = 0; lane < Math<T>::LANE_COUNT; ++lane) {
        // The lane after an odd last channel repeats that channel. Its weights are zero.
        const int channel = min(pack_index * Math<T>::LANE_COUNT + lane, shape.channel_count - 1);
        const void* frame = channel < shape.fold ? arguments.next : arguments.current;
        int row = batch_index * shape.channel_count + channel;
        if (channel >= shape.fold && channel < 2 * shape.fold) {
            frame = arguments.previous;
            row = batch_index * shape.fold + channel - shape.fold;
        }
        lanes[lane] = __ldg(static_cast<const T*>(frame) + (row * shape.position_count + position));
    }
    return Math<T>::make_pack(lanes);
}

// Grid: (position tiles, output tiles, batch). Block: (TILE_POSITIONS, splits).
// Dynamic shared memory: (splits, TILE_OUTPUTS, TILE_POSITIONS) floats.
template <typename T>
__global__ void __launch_bounds__(TILE_POSITIONS * MAX_SPLIT_COUNT)
    shift_expand(const KernelArguments arguments) {
    using Pack = typename Math<T>::Pack;
    constexpr int PACKS_PER_LOAD = sizeof(float4) / sizeof(Pack);
    constexpr int LOADS_PER_TILE = TILE_OUTPUTS / PACKS_PER_LOAD;
    extern __shared__ float partial_sums[][TILE_OUTPUTS][TILE_POSITIONS];

    const Shape& shape = arguments.shape;
    const int split_index = threadIdx.y, split_count = blockDim.y, batch_index = blockIdx.z;
    const int position = blockIdx.x * TILE_POSITIONS + threadIdx.x;
    // Threads beyond the plane must reach the barrier, so they repeat the last position.
    const int input_position = min(position, shape.position_count - 1);
    const int pack_count = (shape.channel_count + Math<T>::LANE_COUNT - 1) / Math<T>::LANE_COUNT;
    const float4* tile_weights =
        static_cast<const float4*>(arguments.weights) + blockIdx.y * pack_count * LOADS_PER_TILE;

    const T zeros[2] = {Math<T>::from_float(0.0f), Math<T>::from_float(0.0f)};
    Pack sums[TILE_OUTPUTS];
#pragma unroll
    for (int i = 0; i < TILE_OUTPUTS; ++i) sums[i] = Math<T>::make_pack(zeros);

#pragma unroll UNROLL_COUNT
    for (int pack_index = split_index; pack_index < pack_count; pack_index += split_count) {
        const Pack input = load_shifted_pack<T>(arguments, batch_index, pack_index, input_position);
#pragma unroll
        for (int load_index = 0; load_index < LOADS_PER_TILE; ++load_index) {
            // Every thread of the warp reads the same 16 bytes, in one broadcast.
            const float4 bits = __ldg(tile_weights + pack_index * LOADS_PER_TILE + load_index);
            const float words[PACKS_PER_LOAD] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
            for (int i = 0; i < PACKS_PER_LOAD; ++i) {
                Pack& sum = sums[load_index * PACKS_PER_LOAD + i];
                sum = Math<T>::multiply_add(reinterpret_cast<const Pack&>(words[i]), input, sum);
            }
        }
    }

#pragma unroll
    for (int i = 0; i < TILE_OUTPUTS; ++i) {
        partial_sums[split_index][i][threadIdx.x] = Math<T>::sum_lanes(sums[i]);
    }
    __syncthreads();

    for (int i = split_index; i < TILE_OUTPUTS; i += split_count) {
        const int output_index = blockIdx.y * TILE_OUTPUTS + i;
        if (position >= shape.position_count || output_index >= shape.output_count) break;
        float value = __ldg(arguments.bias + output_index);
        for (int split = 0; split < split_count; ++split) {
            value += partial_sums[split][i][threadIdx.x];
        }
        const int row = batch_index * shape.output_count + output_index;
        static_cast<T*>(arguments.output)[row * shape.position_count + position] =
            Math<T>::from_float(fminf(fmaxf(value, 0.0f), 6.0f));
    }
}

}  // namespace shiftwatch
