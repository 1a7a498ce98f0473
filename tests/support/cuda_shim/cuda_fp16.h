// Half precision that rounds where a GPU does: once for each multiply-add.
#pragma once

struct __half {
    _Float16 value;
};
struct alignas(4) __half2 {
    _Float16 low, high;
};

inline __half __float2half(float value) { return {static_cast<_Float16>(value)}; }
inline __half2 __halves2half2(__half low, __half high) { return {low.value, high.value}; }
inline float __low2float(__half2 pair) { return pair.low; }
inline float __high2float(__half2 pair) { return pair.high; }
inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
    return {static_cast<_Float16>(fmaf(a.low, b.low, c.low)),
            static_cast<_Float16>(fmaf(a.high, b.high, c.high))};
}
