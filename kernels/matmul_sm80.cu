/* Multiplication of large matrices on compute capability 8.0 and later: f32 with ordinary
 * arithmetic, and f64, f16 and bf16 on tensor cores. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "kernels/matmul_warp.cuh"

namespace
{

__device__ void mma_f64(double (&sums)[4], double upper, double lower, double b)
{
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%4}, {%6}, {%0,%1};\n"
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2,%3}, {%5}, {%6}, {%2,%3};"
#endif
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(upper), "d"(lower), "d"(b));
}

template <class S, int ROWS, int COLUMNS> struct DmmaCore : WarpSums<double, S, ROWS, COLUMNS> {
    using Real = double;
    static constexpr int STEP = 4;
    struct Fragment {
        double a[ROWS / 8], b[COLUMNS / 8];
    };

    __device__ void load(Fragment &fragment, const double *a, const double *b) const
    {
        const int k = this->lane % 4, across = this->lane / 4;
#pragma unroll
        for (int i = 0; i < ROWS / 8; i++)
            fragment.a[i] = a[k * (S::M + SLICE_PADDING) + this->row + i * 8 + across];
#pragma unroll
        for (int j = 0; j < COLUMNS / 8; j++)
            fragment.b[j] = b[k * (S::N + SLICE_PADDING) + this->column + j * 8 + across];
    }

    __device__ void multiply(const Fragment &fragment)
    {
#pragma unroll
        for (int i = 0; i < ROWS / 16; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS / 8; j++)
                mma_f64(this->sums[i][j], fragment.a[2 * i], fragment.a[2 * i + 1], fragment.b[j]);
    }
};

/* A factor of 16-bit elements, contiguous along one axis in lines that start on 16 bytes. Its
 * slices keep that layout in shared memory, and are transposed as they are read if need be. */
struct HalfFactor {
    static constexpr int ROWS = HMMA_M, CHUNK = 8;
    static constexpr int SLICE_BYTES = ROWS * (HMMA_K + HMMA_PADDING) * 2;
    static_assert(HMMA_M == HMMA_N, "one loader serves both factors");
    const uint16_t *next;
    int64_t line_stride;
    bool along_k;
    int pitch, rows_left, depth_left;

    __device__ HalfFactor(const View &view, int matrix, int first_row, int rows, int depth)
        : next(&element<uint16_t>(view, matrix, first_row, 0)), along_k(view.column_stride == 1),
          rows_left(rows - first_row), depth_left(depth)
    {
        line_stride = along_k ? view.row_stride : view.column_stride;
        pitch = (along_k ? HMMA_K : ROWS) + HMMA_PADDING;
    }

    __device__ void load(unsigned slice)
    {
        constexpr int ALONG_K = HMMA_K / CHUNK, ALONG_ROWS = ROWS / CHUNK;
        const int start = (along_k ? threadIdx.x % ALONG_K : threadIdx.x % ALONG_ROWS) * CHUNK;
        const int length = min(max((along_k ? depth_left : rows_left) - start, 0), CHUNK);
        int line = along_k ? threadIdx.x / ALONG_K : threadIdx.x / ALONG_ROWS;
#pragma unroll
        for (int i = 0; i < ROWS * HMMA_K / CHUNK / HMMA_THREADS; i++) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                             slice + (line * pitch + start) * 2),
                         "l"(next + line * line_stride + start),
                         "r"(line < (along_k ? rows_left : depth_left) ? length * 2 : 0));
            line += along_k ? HMMA_THREADS / ALONG_K : HMMA_THREADS / ALONG_ROWS;
        }
        next += along_k ? HMMA_K : HMMA_K * line_stride;
        depth_left -= HMMA_K;
    }

    __device__ int offset_bytes(int row, int k) const
    {
        return 2 * (along_k ? row * pitch + k : k * pitch + row);
    }

    /* The line that this thread names when its warp reads 16 rows, 16 deep, from `row`. */
    __device__ int own_line_bytes(int row) const
    {
        return offset_bytes(row + threadIdx.x / 8 % 2 * 8, threadIdx.x / 16 % 2 * 8) +
               threadIdx.x % 8 * pitch * 2;
    }

    /* They arrive as four squares: upper and lower, then the same 8 further along k. */
    __device__ void read(unsigned (&squares)[4], unsigned line) const
    {
        asm volatile("{ .reg .pred plain; setp.ne.u32 plain, %5, 0;\n"
                     "@plain ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];\n"
                     "@!plain ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4]; }"
                     : "=r"(squares[0]), "=r"(squares[1]), "=r"(squares[2]), "=r"(squares[3])
                     : "r"(line), "r"(unsigned(along_k)));
    }
};

template <class T>
__device__ void mma_half(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1)
{
#define MMA(type)                                                                     \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, " \
        "{%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (std::is_same_v<T, __half>)
        MMA("f16");
    else
        MMA("bf16");
#undef MMA
}

template <class T> __device__ void multiply_halves(const MatmulArgs &args)
{
    constexpr int SIDE = 64, PIECES = SIDE / 16, STAGE_BYTES = 2 * HalfFactor::SLICE_BYTES;
    extern __shared__ uint4 dynamic_shared[];
    const unsigned ring = __cvta_generic_to_shared(dynamic_shared);
    const Tile tile = tile_at(args, blockIdx.x, HMMA_M, HMMA_N);
    HalfFactor a(args.a, tile.matrix, tile.row, args.m, args.k);
    HalfFactor b(args.b, tile.matrix, tile.column, args.n, args.k);
    const auto fill = [&](unsigned slice) {
        a.load(ring + slice % HMMA_STAGES * STAGE_BYTES);
        b.load(ring + slice % HMMA_STAGES * STAGE_BYTES + HalfFactor::SLICE_BYTES);
        copies_commit();
    };
    WarpSums<float, SHAPE(HMMA), SIDE, SIDE> warp;
    const int a_line = a.own_line_bytes(warp.row);
    const int b_line = b.own_line_bytes(warp.column) + HalfFactor::SLICE_BYTES;

#pragma unroll 1
    for (int slice = 0; slice < HMMA_STAGES - 1; slice++)
        fill(slice);
#pragma unroll 1
    for (int slice = 0; slice * HMMA_K < args.k; slice++) {
        const unsigned stage = ring + slice % HMMA_STAGES * STAGE_BYTES;
        copies_wait<HMMA_STAGES - 2>();
        fill(slice + HMMA_STAGES - 1);
#pragma unroll
        for (int k = 0; k < HMMA_K; k += 16) {
            unsigned as[PIECES][4], bs[PIECES][4];
#pragma unroll
            for (int i = 0; i < PIECES; i++) {
                a.read(as[i], stage + a_line + a.offset_bytes(i * 16, k));
                b.read(bs[i], stage + b_line + b.offset_bytes(i * 16, k));
            }
#pragma unroll
            for (int i = 0; i < PIECES; i++)
#pragma unroll
                for (int j = 0; j < 2 * PIECES; j++)
                    mma_half<T>(warp.sums[i][j], as[i], bs[j / 2][j % 2], bs[j / 2][j % 2 + 2]);
        }
    }
    copies_wait<0>();
    warp.template store<T>(args, tile);
}

} // namespace

TILE_KERNEL(large_f32, float, LARGE, FmaCore<float, SHAPE(LARGE), 8, 16>)
TILE_KERNEL(dmma_f64, double, DMMA, DmmaCore<SHAPE(DMMA), 64, 32>)
TILE_KERNEL(wide_dmma_f64, double, WIDE, DmmaCore<SHAPE(WIDE), 64, 32>)

extern "C" __global__ void __launch_bounds__(HMMA_THREADS) hmma_f16(const MatmulArgs args)
{
    multiply_halves<__half>(args);
}

extern "C" __global__ void __launch_bounds__(HMMA_THREADS) hmma_bf16(const MatmulArgs args)
{
    multiply_halves<__nv_bfloat16>(args);
}
