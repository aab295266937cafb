/* Differential kernels whose threads work alone: arithmetic, control flow, calls and libraries. */
#include "tests/sim/kernels/shape.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

KERNEL(saxpy_with_tail, 9, 100)
{
    for (unsigned i = thread_index(); i < 5003; i += gridDim.x * blockDim.x)
        out[i] = __float_as_uint(fmaf(2.5f, unit(in[i]), unit(in[i + 8192])));
}

SHAPED_KERNEL(three_dimensions, , {3, 2, 4}, {5, 3, 7})
{
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;

    out[block * 105 + thread] = in[thread] ^ threadIdx.x << 24 ^ threadIdx.y << 16 ^
                                threadIdx.z << 8 ^ blockDim.z * gridDim.z;
}

KERNEL(vector_loads, 4, 256)
{
    unsigned i = thread_index();
    uint4 words = __ldg(reinterpret_cast<const uint4 *>(in) + i);
    char4 bytes = reinterpret_cast<const char4 *>(in)[i];
    short2 halves = __ldcs(reinterpret_cast<const short2 *>(in) + i);

    __stcg(reinterpret_cast<uint4 *>(out) + i,
           make_uint4(words.w + bytes.x, words.z - bytes.w, words.y * halves.y, words.x));
}

KERNEL(collatz_steps, 4, 96)
{
    unsigned long long n = in[thread_index()] % 100000 + 1;
    unsigned steps = 0;

    for (; n != 1; steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    out[thread_index()] = steps;
}

KERNEL(mandelbrot, 32, 64)
{
    double re = threadIdx.x / 24.0 - 2, im = blockIdx.x / 16.0 - 1, x = 0, y = 0;
    unsigned steps = 0;

    for (; steps < 100 && x * x + y * y < 4; steps++) {
        double next = x * x - y * y + re;

        y = 2 * x * y + im;
        x = next;
    }
    out[thread_index()] = steps;
}

KERNEL(greatest_common_divisor, 4, 128)
{
    const long long *pairs = reinterpret_cast<const long long *>(in) + 2 * thread_index();
    long long a = pairs[0] / 1024 * 30, b = pairs[1] / 4096 * 42;

    while (b != 0) {
        long long rest = a % b;

        a = b;
        b = rest;
    }
    out[thread_index()] = a;
}

KERNEL(modular_power, 2, 64)
{
    const unsigned long long modulus = 0xffffffffffffffc5;
    unsigned __int128 base = in[thread_index()], result = 1;

    for (unsigned exponent = in [thread_index() + 128] & 0xfff; exponent; exponent /= 2) {
        if (exponent & 1)
            result = result * base % modulus;
        base = base * base % modulus;
    }
    reinterpret_cast<unsigned long long *>(out)[thread_index()] = result;
}

KERNEL(bit_tricks, 4, 256)
{
    unsigned i = thread_index(), a = in[i], b = in[i + 1];
    unsigned long long wide = (unsigned long long)a << b % 32;

    out[4 * i] = __popc(a) + 33 * __clzll(wide) + 999 * __ffs(b) + __brev(a);
    out[4 * i + 1] = __byte_perm(a, b, a & 0x7777) ^ __funnelshift_l(a, b, i);
    out[4 * i + 2] = __umulhi(a, b) + __mul24(a, b) + __umul64hi(wide, ~wide) + __sad(a, b, i);
    out[4 * i + 3] = __hadd((int)a, (int)b) + __urhadd(a, b) + __dp4a((int)a, (int)b, 1);
}

KERNEL(packed_integers, 4, 256)
{
    unsigned i = thread_index(), a = in[i], b = in[i + 1];

    out[4 * i] = __vadd4(a, b) ^ __vsubss2(a, b) ^ __vaddus4(a, b);
    out[4 * i + 1] = __vabsdiffu4(a, b) + __vsads4(a, b) + __vsadu2(a, b);
    out[4 * i + 2] = __vmaxs2(a, b) - __vminu4(a, b) + __vavgs4(a, b);
    out[4 * i + 3] = __vcmpgts4(a, b) ^ __vsetleu2(a, b) ^ __vabsss4(a) ^ __vimax3_s32(a, b, i);
}

KERNEL(dense_switch, 2, 160)
{
    unsigned value = in[thread_index()];

    for (int step = 0; step < 12; step++) {
        /* clang-format off */
        switch (in[thread_index() + step] % 9) {
        case 0: value += 77; break;
        case 1: value *= 31; break;
        case 2: value ^= value >> 7; break;
        case 3: value = ~value; continue;
        case 4: value -= step; /* Falls through. */
        case 5: value = value << 3 | value >> 29; break;
        case 6: value /= 3; break;
        case 7: if (value % 5 == 0) return; break;
        }
        /* clang-format on */
        out[thread_index()] = value;
    }
}

KERNEL(local_insertion_sort, 2, 64)
{
    short values[24];

    for (int i = 0; i < 24; i++) {
        short value = in[thread_index() * 24 + i];
        int k = i;

        for (; k > 0 && values[k - 1] > value; k--)
            values[k] = values[k - 1];
        values[k] = value;
    }
    for (int i = 0; i < 24; i++)
        out[thread_index() * 24 + i] = values[i];
}

static __device__ __noinline__ unsigned fibonacci(unsigned n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KERNEL(divergent_recursion, 2, 48)
{
    out[thread_index()] = fibonacci(in[thread_index()] % 10);
}

struct Mixed {
    char tag;
    double weight;
    short counts[5];
};

static __device__ __noinline__ Mixed blend(Mixed a, const Mixed &b, int index)
{
    a.tag ^= b.tag;
    a.weight = a.weight * 0.25 + b.weight;
    a.counts[index] += b.counts[4 - index];
    return a;
}

KERNEL(structs_by_value, 2, 64)
{
    unsigned i = thread_index();
    Mixed a = {(char)in[i], unit(in[i]), {1, 2, 3, 4, (short)in[i + 1]}};
    Mixed b = blend(blend(a, a, in[i] % 5), a, i % 5);

    out[2 * i] = b.tag + b.counts[0] + 7 * b.counts[2] + 49 * b.counts[4];
    out[2 * i + 1] = __double2hiint(b.weight) ^ __double2loint(b.weight);
}

static __device__ unsigned twice(unsigned x)
{
    return 2 * x;
}

static __device__ unsigned square(unsigned x)
{
    return x * x;
}

__device__ unsigned (*steps[])(unsigned) = {twice, square, fibonacci};

KERNEL(function_pointers, 2, 64)
{
    out[thread_index()] = steps[in[thread_index()] % 3](thread_index() % 8);
}

struct Figure {
    __device__ virtual float area() const = 0;
};

struct Disc : Figure {
    float radius;
    __device__ float area() const override
    {
        return 3.14159f * radius * radius;
    }
};

struct Square : Figure {
    float side;
    __device__ float area() const override
    {
        return side * side;
    }
};

KERNEL(virtual_calls, 1, 96)
{
    Disc disc;
    Square square;
    const Figure *figures[] = {&disc, &square};

    disc.radius = square.side = unit(in[threadIdx.x]);
    out[threadIdx.x] = __float_as_uint(figures[in[threadIdx.x] & 1]->area());
}

__constant__ float coefficients[2][3] = {{1, -0.5f, 0.25f}, {3, 1e-3f}};
__device__ const char *const words[] = {"queue", "kernel", "warp"};
__device__ unsigned table[4] = {5, 6, 7};
__device__ unsigned *table_middle = &table[2];

KERNEL(initialised_variables, 1, 128)
{
    unsigned word = in[threadIdx.x];

    out[threadIdx.x] = __float_as_uint(coefficients[word % 2][word / 2 % 3]) +
                       words[word % 3][word / 8 % 4] + table_middle[(int)(word % 4) - 2];
}

static __device__ __noinline__ unsigned bump(unsigned *place)
{
    return (*place += 3) * 8 + __isShared(place) + 2 * __isLocal(place) + 4 * __isGlobal(place);
}

KERNEL(generic_pointers, 2, 64)
{
    __shared__ unsigned shared[64];
    unsigned i = thread_index(), local = in[i];
    unsigned *places[] = {&shared[threadIdx.x], &local, &out[i + 128]};

    shared[threadIdx.x] = i;
    out[i] = bump(places[in[i] % 3]);
    out[i] += local + shared[threadIdx.x];
}

KERNEL(heap_lists, 2, 32)
{
    struct Node {
        Node *next;
        unsigned value;
    } *head = nullptr;

    for (unsigned i = 0; i <= in[thread_index()] % 5; i++)
        head = new Node{head, in[thread_index() + i]};
    while (Node *node = head) {
        out[thread_index()] = out[thread_index()] * 3 + node->value;
        head = node->next;
        delete node;
    }
}

KERNEL(compensated_sum, 2, 64)
{
    float sum = 0, lost = 0;

    for (int i = 0; i < 200; i++) {
        float term = unit(in[thread_index() + 128 * i]) - lost, next = sum + term;

        lost = next - sum - term;
        sum = next;
    }
    out[thread_index()] = __float_as_uint(sum);
}

KERNEL(interval_arithmetic, 4, 128)
{
    unsigned i = thread_index();
    double x = unit(in[i]) / 3.0, y = unit(in[i + 1]) + 1.5;
    double *bounds = reinterpret_cast<double *>(out) + 2 * i;

    bounds[0] = __dsqrt_rd(__fma_rd(x, x, __ddiv_rd(1, y))) + __double2float_rd(x);
    bounds[1] = __dsqrt_ru(__fma_ru(x, x, __ddiv_ru(1, y))) + __double2float_ru(x);
}

KERNEL(exact_library_functions, 4, 128)
{
    unsigned i = thread_index();
    float x = unit(in[i]) * 1000, y = unit(in[i + 1]) * 7;
    float *results = reinterpret_cast<float *>(out) + 4 * i;
    int exponent;

    results[0] = roundf(x) + truncf(y) + ceilf(x / y) + lrintf(y);
    results[1] = frexpf(x, &exponent) + exponent;
    results[2] = nextafterf(x, y) + copysignf(fdimf(x, y), y);
    results[3] = sqrtf(fabsf(x)) + __saturatef(y) + (float)fmod((double)x, (double)y);
}

KERNEL(single_precision_library, 4, 128, 0, SHAPE_APPROXIMATE_F32)
{
    float x = unit(in[thread_index()]) * 4, *results = reinterpret_cast<float *>(out);
    float values[] = {expf(x),   logf(x + 5),    sinf(x * 1e6f), cosf(x),      tanhf(x),
                      erff(x),   powf(x + 5, x), atan2f(x, 2),   cbrtf(x),     rsqrtf(x + 5),
                      __expf(x), lgammaf(x + 7), hypotf(x, 3),   log1pf(x * x)};

    for (int i = 0; i < 14; i++)
        results[thread_index() * 14 + i] = values[i];
}

KERNEL(double_precision_library, 4, 128, 0, SHAPE_APPROXIMATE_F64)
{
    double x = unit(in[thread_index()]) * 4.1, *results = reinterpret_cast<double *>(out);
    double values[] = {exp(x),  log(x + 5), sin(x * 1e12), cos(x),
                       tanh(x), erf(x),     pow(x + 5, x), atan2(x, 2.0),
                       cbrt(x), j0(x),      rsqrt(x + 5),  hypot(x, 3.0)};

    for (int i = 0; i < 12; i++)
        results[thread_index() * 12 + i] = values[i];
}

KERNEL(half_precision, 4, 128)
{
    unsigned i = thread_index();
    __half2 a = __floats2half2_rn(unit(in[i]), unit(in[i + 1]) * 100), b = __lowhigh2highlow(a);
    __half2 *results = reinterpret_cast<__half2 *>(out) + 3 * i;

    results[0] = __hfma2(a, b, __hneg2(a));
    results[1] = __hadd2_rn(__hmul2_rn(a, a), __hgt2(a, b));
    results[2] = __halves2half2(__hmax(a.x, a.y), __int2half_rz(__half2int_rn(a.y) * 37));
}

KERNEL(brain_and_byte_floats, 4, 128)
{
    unsigned i = thread_index();
    __nv_bfloat162 a = __floats2bfloat162_rn(unit(in[i]), unit(in[i + 1]) * 100);

    reinterpret_cast<__nv_bfloat162 *>(out)[2 * i] = __hfma2(a, a, __habs2(a));
    out[2 * i + 1] = __float_as_uint(float(__nv_fp8_e4m3(unit(in[i]) * 500)) +
                                     float(__nv_fp8_e5m2(unit(in[i]))));
}
