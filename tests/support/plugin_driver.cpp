// Runs the plugin on the CPU, through TensorRT's lifecycle: create, serialize, clone, enqueue.
#include <NvInferRuntime.h>

#undef REGISTER_TENSORRT_PLUGIN
#define REGISTER_TENSORRT_PLUGIN(name) name creator

#include "plugin.cu"

using namespace nvinfer1;
using namespace shiftwatch;

// `arguments->weights` is float32, and not packed. Returns 0 on success.
extern "C" int run_plugin(int is_half, const KernelArguments* arguments) {
    const Shape& shape = arguments->shape;
    const int weight_count = shape.output_count * shape.channel_count;
    const PluginField fields[] = {
        {"out_channels", &shape.output_count, PluginFieldType::kINT32, 1},
        {"in_channels", &shape.channel_count, PluginFieldType::kINT32, 1},
        {"weights", arguments->weights, PluginFieldType::kFLOAT32, weight_count},
        {"bias", arguments->bias, PluginFieldType::kFLOAT32, shape.output_count}};
    const PluginFieldCollection collection{4, fields};
    IPluginV2* original = creator.createPlugin("", &collection);
    std::vector<char> serialized(original->getSerializationSize());
    original->serialize(serialized.data());
    original->destroy();
    if (creator.deserializePlugin("", serialized.data(), serialized.size() - 1)) return 100;
    IPluginV2* deserialized = creator.deserializePlugin("", serialized.data(), serialized.size());
    auto* plugin = static_cast<IPluginV2DynamicExt*>(deserialized->clone());
    deserialized->destroy();

    PluginTensorDesc descriptors[4];
    const int channel_counts[] = {shape.channel_count, shape.channel_count, shape.fold,
                                  shape.output_count};
    for (int i = 0; i < 4; ++i) {
        const DataType type = is_half ? DataType::kHALF : DataType::kFLOAT;
        const Dims dimensions{4, {shape.batch_size, channel_counts[i], 1, shape.position_count}};
        descriptors[i] = {dimensions, type, TensorFormat::kLINEAR, 1};
        if (!plugin->supportsFormatCombination(i, descriptors, 3, 1)) return 101;
    }
    const void* inputs[] = {arguments->next, arguments->current, arguments->previous};
    const int status =
        plugin->enqueue(descriptors, descriptors + 3, inputs, &arguments->output, nullptr, nullptr);
    descriptors[3].type = is_half ? DataType::kFLOAT : DataType::kHALF;
    if (plugin->supportsFormatCombination(3, descriptors, 3, 1)) return 102;
    plugin->destroy();
    return status;
}
