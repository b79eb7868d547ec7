// Enough of CUDA to run kernels.cu on the host, one thread after another, after the CUDA programming guide.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <tuple>

#define __global__
#define __device__
using std::min;

struct alignas(16) int4 { int x, y, z, w; };
static struct { int x; } blockIdx, blockDim, threadIdx;

static const uint64_t (*allocations)[2];  // start and end, closed by zeros
static const uint64_t* recent;
static int faults;

template <class T> T __ldg(const T* pointer) {
    auto address = reinterpret_cast<uint64_t>(pointer);
    auto holds = [&](const uint64_t* span) { return span[0] <= address && address + sizeof(T) <= span[1]; };
    for (auto span = allocations; !holds(recent) && **span; span++) recent = *span;
    if (holds(recent) && address % alignof(T) == 0) return *pointer;
    faults++;
    return T();
}

inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
    return sum;
}

// Threads run from last to first, so a higher lane has already left its value.
static int offered[32][8], shuffles[32];

inline int __shfl_down_sync(unsigned mask, int value, int gap) {
    int lane = threadIdx.x % 32, turn = shuffles[lane]++;
    offered[lane][turn] = value;
    if (lane + gap > 31) return value;
    faults += mask != 0xffffffff || shuffles[lane + gap] <= turn;  // that lane never got here
    return offered[lane + gap][turn];
}

template <class T> T unpack(const char* packed, size_t& at) {
    T value;
    at = (at + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    memcpy(&value, packed + at, sizeof(T));
    at += sizeof(T);
    return value;
}

template <class... A> int launch(void (*kernel)(A...), int blocks, int threads, const char* packed, const void* spans) {
    size_t at = 0;
    std::tuple<A...> arguments{unpack<A>(packed, at)...};
    allocations = static_cast<const uint64_t (*)[2]>(spans), recent = *allocations, faults = 0, blockDim.x = threads;
    for (blockIdx.x = blocks - 1; blockIdx.x >= 0; blockIdx.x--)
        for (threadIdx.x = threads - 1; threadIdx.x >= 0; threadIdx.x--) {
            shuffles[threadIdx.x % 32] = 0;
            std::apply(kernel, arguments);
        }
    return faults;
}

#define EXPORT(kernel) \
    extern "C" int launch_##kernel(int blocks, int threads, const char* packed, const void* spans) { \
        return launch(kernel, blocks, threads, packed, spans); \
    }
