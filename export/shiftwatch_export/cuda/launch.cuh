// Host code for the kernel: the weight layout and the launch.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <vector>

#include "shift_expand.cuh"

namespace shiftwatch {

constexpr int TARGET_WARPS_PER_MULTIPROCESSOR = 16;
constexpr int MIN_PACKS_PER_SPLIT = 2;
constexpr int MAX_GRID_EXTENT = 65535;  // of gridDim.y and gridDim.z

inline int divide_rounding_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
inline void convert_float(float source, float& destination) { destination = source; }
inline void convert_float(float source, __half& destination) { destination = __float2half(source); }

// (outputs, channels) -> (output tiles, packs, TILE_OUTPUTS, lanes), padded with zeros.
template <typename T>
std::vector<T> pack_weights(const float* weights, int output_count, int channel_count) {
    const int lane_count = Math<T>::LANE_COUNT;
    const int pack_count = divide_rounding_up(channel_count, lane_count);
    const int padded_output_count = divide_rounding_up(output_count, TILE_OUTPUTS) * TILE_OUTPUTS;
    std::vector<T> packed(static_cast<size_t>(padded_output_count) * pack_count * lane_count);
    for (int output = 0; output < padded_output_count; ++output) {
        for (int channel = 0; channel < pack_count * lane_count; ++channel) {
            const bool is_padding = output >= output_count || channel >= channel_count;
            const float weight = is_padding ? 0.0f : weights[output * channel_count + channel];
            const int row = output / TILE_OUTPUTS * pack_count + channel / lane_count;
            const int column = output % TILE_OUTPUTS * lane_count + channel % lane_count;
            convert_float(weight, packed[row * TILE_OUTPUTS * lane_count + column]);
        }
    }
    return packed;
}

inline bool is_supported_shape(const Shape& shape) {
    // The kernel uses 32-bit indices, because 64-bit arithmetic is slow on sm_53.
    const double max_index = 1.0 * shape.batch_size * (1.0 * shape.position_count + TILE_POSITIONS) *
                             (1.0 * shape.output_count + shape.channel_count);
    return shape.batch_size >= 1 && shape.batch_size <= MAX_GRID_EXTENT &&
           shape.output_count >= 1 && shape.output_count <= MAX_GRID_EXTENT &&
           shape.position_count >= 1 && shape.fold >= 1 && shape.fold <= shape.channel_count / 2 &&
           max_index <= INT_MAX;
}

// Splits the input channels only while the grid leaves multiprocessors idle. TAR's planes are too
// small to occupy a large GPU without splitting, but they fill the Jetson Nano's one multiprocessor.
inline int choose_split_count(int block_count, int pack_count, int multiprocessor_count) {
    const int target_warp_count = multiprocessor_count * TARGET_WARPS_PER_MULTIPROCESSOR;
    int split_count = 1;
    while (2 * split_count <= MAX_SPLIT_COUNT && 2 * split_count * block_count <= target_warp_count &&
           2 * split_count * MIN_PACKS_PER_SPLIT <= pack_count) {
        split_count *= 2;
    }
    return split_count;
}

template <typename T>
cudaError_t launch_shift_expand(KernelArguments arguments, cudaStream_t stream) {
    const Shape& shape = arguments.shape;
    if (!is_supported_shape(shape)) return cudaErrorInvalidValue;
    int device = 0, multiprocessor_count = 0;
    cudaError_t status = cudaGetDevice(&device);
    if (status != cudaSuccess) return status;
    status = cudaDeviceGetAttribute(&multiprocessor_count, cudaDevAttrMultiProcessorCount, device);
    if (status != cudaSuccess) return status;

    const dim3 grid(divide_rounding_up(shape.position_count, TILE_POSITIONS),
                    divide_rounding_up(shape.output_count, TILE_OUTPUTS), shape.batch_size);
    const int pack_count = divide_rounding_up(shape.channel_count, Math<T>::LANE_COUNT);
    const int split_count =
        choose_split_count(grid.x * grid.y * grid.z, pack_count, multiprocessor_count);
    const size_t shared_bytes = split_count * TILE_OUTPUTS * TILE_POSITIONS * sizeof(float);
    void (*kernel)(KernelArguments) = shift_expand<T>;
    void* parameters[] = {&arguments};
    // In CUDA 12.0 and older, cudaLaunchKernel takes `const T*`, which no function pointer matches.
    return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid,
                            dim3(TILE_POSITIONS, split_count), parameters, shared_bytes, stream);
}

}  // namespace shiftwatch
