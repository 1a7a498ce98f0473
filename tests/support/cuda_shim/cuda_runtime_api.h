// TensorRT's headers include this name.
#include "cuda_runtime.h"
