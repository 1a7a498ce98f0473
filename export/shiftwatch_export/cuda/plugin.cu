// ShiftExpand(next, current, previous), the kernel as a plugin for TensorRT 8.2 and 10.x.
#include <NvInferRuntime.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "launch.cuh"

namespace shiftwatch {
namespace {

using namespace nvinfer1;

constexpr char NAME[] = "ShiftExpand", VERSION[] = "1";

struct Header {
    int32_t output_count, channel_count;

    bool is_valid() const {
        return output_count > 0 && output_count < 32768 && channel_count > 1 &&
               channel_count < 32768;
    }
    size_t count_weights() const { return static_cast<size_t>(output_count) * channel_count; }
    size_t count_serialized_bytes() const {
        return sizeof(Header) + (count_weights() + output_count) * sizeof(float);
    }
};

struct DeviceDeleter {
    void operator()(void* memory) const { cudaFree(memory); }
};
using DeviceMemory = std::unique_ptr<void, DeviceDeleter>;

template <typename T>
bool upload_values(const std::vector<T>& values, DeviceMemory& destination) {
    const size_t size_bytes = values.size() * sizeof(T);
    void* memory = nullptr;
    if (cudaMalloc(&memory, size_bytes) != cudaSuccess) return false;
    destination.reset(memory);
    // From pageable memory, cudaMemcpy may return before the transfer completes.
    return cudaMemcpy(memory, values.data(), size_bytes, cudaMemcpyHostToDevice) == cudaSuccess &&
           cudaDeviceSynchronize() == cudaSuccess;
}

// Shared by a plugin's clones, because TensorRT does not call initialize() on every clone.
struct LayerWeights {
    LayerWeights(Header sizes, const void* source_weights, const void* source_bias)
        : header(sizes), weights(sizes.count_weights()), bias(sizes.output_count) {
        std::memcpy(weights.data(), source_weights, weights.size() * sizeof(float));
        std::memcpy(bias.data(), source_bias, bias.size() * sizeof(float));
    }

    bool ensure_uploaded() {
        const std::lock_guard<std::mutex> guard(mutex);
        if (is_uploaded) return true;
        const int rows = header.output_count, columns = header.channel_count;
        is_uploaded =
            upload_values(pack_weights<float>(weights.data(), rows, columns), float_weights) &&
            upload_values(pack_weights<__half>(weights.data(), rows, columns), half_weights) &&
            upload_values(bias, device_bias);
        return is_uploaded;
    }

    const Header header;
    std::vector<float> weights, bias;
    DeviceMemory float_weights, half_weights, device_bias;
    std::mutex mutex;
    bool is_uploaded = false;
};

class ShiftExpand final : public IPluginV2DynamicExt {
public:
    ShiftExpand(std::shared_ptr<LayerWeights> layer, std::string plugin_namespace)
        : layer_(std::move(layer)), namespace_(std::move(plugin_namespace)) {}

    const char* getPluginType() const noexcept override { return NAME; }
    const char* getPluginVersion() const noexcept override { return VERSION; }
    const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
    void setPluginNamespace(const char* plugin_namespace) noexcept override {
        namespace_ = plugin_namespace;
    }
    int32_t getNbOutputs() const noexcept override { return 1; }
    IPluginV2DynamicExt* clone() const noexcept override {
        return new ShiftExpand(layer_, namespace_);
    }
    int32_t initialize() noexcept override { return layer_->ensure_uploaded() ? 0 : -1; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }
    void configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                         int32_t) noexcept override {}

    size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*,
                            int32_t) const noexcept override {
        return 0;
    }

    DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const noexcept override {
        return inputs[0];
    }

    DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t,
                                  IExprBuilder& builder) noexcept override {
        DimsExprs output = inputs[1];
        output.d[1] = builder.constant(layer_->header.output_count);
        return output;
    }

    bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t,
                                   int32_t) noexcept override {
        const PluginTensorDesc& tensor = tensors[position];
        return tensor.format == TensorFormat::kLINEAR && tensor.type == tensors[0].type &&
               (tensor.type == DataType::kFLOAT || tensor.type == DataType::kHALF);
    }

    int32_t enqueue(const PluginTensorDesc* tensors, const PluginTensorDesc*,
                    const void* const* inputs, void* const* outputs, void*,
                    cudaStream_t stream) noexcept override {
        const Dims& frame = tensors[1].dims;  // 32 bits wide in 8.2, and 64 in 10
        const Shape shape{static_cast<int>(frame.d[0]), static_cast<int>(frame.d[1]),
                          static_cast<int>(tensors[2].dims.d[1]), layer_->header.output_count,
                          static_cast<int>(frame.d[2] * frame.d[3])};
        if (shape.channel_count != layer_->header.channel_count || !layer_->ensure_uploaded()) return -1;
        const bool is_half = tensors[0].type == DataType::kHALF;
        const void* weights = is_half ? layer_->half_weights.get() : layer_->float_weights.get();
        const float* bias = static_cast<const float*>(layer_->device_bias.get());
        const KernelArguments arguments{inputs[0], inputs[1], inputs[2], weights,
                                        bias,      outputs[0], shape};
        return is_half ? launch_shift_expand<__half>(arguments, stream)
                       : launch_shift_expand<float>(arguments, stream);
    }

    size_t getSerializationSize() const noexcept override { return layer_->header.count_serialized_bytes(); }

    void serialize(void* buffer) const noexcept override {
        char* destination = static_cast<char*>(buffer);
        const size_t weight_bytes = layer_->weights.size() * sizeof(float);
        std::memcpy(destination, &layer_->header, sizeof(Header));
        std::memcpy(destination + sizeof(Header), layer_->weights.data(), weight_bytes);
        std::memcpy(destination + sizeof(Header) + weight_bytes, layer_->bias.data(),
                    layer_->bias.size() * sizeof(float));
    }

private:
    std::shared_ptr<LayerWeights> layer_;
    std::string namespace_;
};

// Returns the data of the field with this `name` and `type` and at least `min_length` elements,
// or null.
const void* find_field(const PluginFieldCollection& fields, const char* name, PluginFieldType type,
                       size_t min_length) {
    for (int index = 0; index < fields.nbFields; ++index) {
        const PluginField& field = fields.fields[index];
        if (std::strcmp(field.name, name) == 0 && field.type == type && field.length > 0 &&
            static_cast<size_t>(field.length) >= min_length) {
            return field.data;
        }
    }
    return nullptr;
}

class Creator final : public IPluginCreator {
public:
    const char* getPluginName() const noexcept override { return NAME; }
    const char* getPluginVersion() const noexcept override { return VERSION; }
    const char* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
    void setPluginNamespace(const char* plugin_namespace) noexcept override {
        namespace_ = plugin_namespace;
    }

    const PluginFieldCollection* getFieldNames() noexcept override {
        static const PluginField fields[] = {{"out_channels", nullptr, PluginFieldType::kINT32, 1},
                                             {"in_channels", nullptr, PluginFieldType::kINT32, 1},
                                             {"weights", nullptr, PluginFieldType::kFLOAT32, 0},
                                             {"bias", nullptr, PluginFieldType::kFLOAT32, 0}};
        field_names_.nbFields = 4;
        field_names_.fields = fields;
        return &field_names_;
    }

    IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) noexcept override {
        const void* output_count = find_field(*fields, "out_channels", PluginFieldType::kINT32, 1);
        const void* channel_count = find_field(*fields, "in_channels", PluginFieldType::kINT32, 1);
        if (!output_count || !channel_count) return nullptr;
        const Header header{*static_cast<const int32_t*>(output_count),
                            *static_cast<const int32_t*>(channel_count)};
        const PluginFieldType type = PluginFieldType::kFLOAT32;
        const void* weights = find_field(*fields, "weights", type, header.count_weights());
        const void* bias = find_field(*fields, "bias", type, header.output_count);
        return make_plugin(header, weights, bias);
    }

    IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
        Header header{};
        if (size >= sizeof(Header)) std::memcpy(&header, data, sizeof(Header));
        if (size != header.count_serialized_bytes()) return nullptr;
        const char* weights = static_cast<const char*>(data) + sizeof(Header);
        return make_plugin(header, weights, weights + header.count_weights() * sizeof(float));
    }

private:
    IPluginV2* make_plugin(Header header, const void* weights, const void* bias) const {
        if (!header.is_valid() || !weights || !bias) return nullptr;
        return new ShiftExpand(std::make_shared<LayerWeights>(header, weights, bias), namespace_);
    }

    PluginFieldCollection field_names_{};
    std::string namespace_;
};

REGISTER_TENSORRT_PLUGIN(Creator);

}  // namespace
}  // namespace shiftwatch
