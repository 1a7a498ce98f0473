// The kernel as a C library, for tests and benchmarks without TensorRT.
#include <cstring>

#include "launch.cuh"

using namespace shiftwatch;

template <typename T>
static size_t copy_values(const std::vector<T>& values, void* destination) {
    if (destination) std::memcpy(destination, values.data(), values.size() * sizeof(T));
    return values.size();
}

// Returns the packed element count. Writes the elements too, unless `destination` is null.
extern "C" int shiftwatch_pack_weights(int is_half, const float* weights, int output_count,
                                       int channel_count, void* destination) {
    if (is_half) {
        return copy_values(pack_weights<__half>(weights, output_count, channel_count), destination);
    }
    return copy_values(pack_weights<float>(weights, output_count, channel_count), destination);
}

extern "C" int shiftwatch_launch(int is_half, const KernelArguments* arguments,
                                 cudaStream_t stream) {
    return is_half ? launch_shift_expand<__half>(*arguments, stream)
                   : launch_shift_expand<float>(*arguments, stream);
}
