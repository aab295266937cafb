/* Multiplies f16 and bf16 slices out of the ring. Each warpgroup makes 64 x 256 elements. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "kernels/matmul_ring.cuh"

constexpr int SUMS = WGMMA_N / 2, BOX_BYTES = BOX_ROWS * LINE_BYTES;
/* A warp writes its 16 rows in parts that are one line of 16-bit elements wide. */
constexpr int PART_COLUMNS = LINE_BYTES / 2, PARTS = WGMMA_N / PART_COLUMNS;
constexpr int PART_SUMS = SUMS / PARTS;
static_assert(WGMMA_K * 2 == LINE_BYTES && WGMMA_M == 2 * BOX_ROWS, "the layout assumes these");

/* Describes 16 columns of a slice, from column k, to the tensor cores. */
template <bool ALONG_K> __device__ uint64_t describe(unsigned slice, int k)
{
    constexpr uint64_t SWIZZLE_128 = 1, LEADING = ALONG_K ? 16 : BOX_BYTES, STRIDE = 8 * LINE_BYTES;
    const unsigned start = slice + k * (ALONG_K ? 2 : LINE_BYTES);
    return (start & 0x3ffff) >> 4 | LEADING >> 4 << 16 | STRIDE >> 4 << 32 | SWIZZLE_128 << 62;
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define SUM_OPERANDS                                                               \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"                       \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,"             \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,"             \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,"             \
    "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"             \
    "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,"             \
    "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
    "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA(type)                                                                             \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %132, 0;\n"                                \
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" SUM_OPERANDS \
                 "}, %128, %129, add, 1, 1, %130, %131; }"                                      \
                 : SUMS_64(0), SUMS_64(64)                                                      \
                 : "l"(describe<A_ALONG_K>(a, k)), "l"(describe<B_ALONG_K>(b, k)),              \
                   "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)), "r"(slice | k))

template <class T, class Writer> struct HalfCore {
    static constexpr int BAND = 16, SLICES_PER_PART = 4;
    const MatmulArgs &args;
    Ring<SHAPE(WGMMA)> &ring;
    Writer writer;
    /* The shuffle tells the compiler that a warp agrees on it. */
    const unsigned group = __shfl_sync(~0u, threadIdx.x / GROUP_THREADS, 0);
    float sums[SUMS] = {};

    template <class... Map>
    __device__ HalfCore(const MatmulArgs &args_, Ring<SHAPE(WGMMA)> &ring_, const Map &...c)
        : args(args_),
          ring(ring_), writer{args, ring.end() + threadIdx.x / 32 * WGMMA_STAGING_BYTES, c...}
    {
    }

    /* Multiplies every slice as it arrives, and hands each back once the next is under way. */
    template <bool A_ALONG_K, bool B_ALONG_K> __device__ void consume()
    {
        const int slices = (args.k + WGMMA_K - 1) / WGMMA_K;
#pragma unroll 1
        for (int slice = 0; slice < slices; slice++) {
            const unsigned stage = ring.take();
            const unsigned a = stage + group * BOX_BYTES, b = stage + WGMMA_M * LINE_BYTES;
            asm volatile("wgmma.fence.sync.aligned;" : SUMS_64(0), SUMS_64(64)::"memory");
#pragma unroll
            for (int k = 0; k < WGMMA_K; k += 16) {
                if constexpr (std::is_same_v<T, __half>)
                    WGMMA("f16");
                else
                    WGMMA("bf16");
            }
            asm volatile("wgmma.commit_group.sync.aligned;\n"
                         "wgmma.wait_group.sync.aligned 1;" ::
                             : "memory");
            if (slice > 0)
                ring.release();
            if (slice % SLICES_PER_PART == SLICES_PER_PART - 1)
                writer.proceed();
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64)::"memory");
        ring.release();
    }

    __device__ void multiply(const Tile &tile)
    {
        const bool a_along_k = args.a.column_stride == 1, b_along_k = args.b.column_stride == 1;

        if (a_along_k && b_along_k)
            consume<true, true>();
        else if (a_along_k)
            consume<true, false>();
        else if (b_along_k)
            consume<false, true>();
        else
            consume<false, false>();
        writer.put({tile.matrix, tile.row + int(threadIdx.x) / 32 * 16, tile.column}, sums);
    }

    __device__ void finish()
    {
        writer.finish();
    }
};

/* Writes or updates a c of any layout. The sums pass through shared memory, so that neighbouring
 * threads have neighbouring elements. */
template <class T> struct RowWriter {
    static constexpr int RUN = 4, ROW_LANES = PART_COLUMNS / RUN;
    const MatmulArgs &args;
    unsigned staging;

    __device__ unsigned address(int row, int column) const
    {
        return staging + (row * PART_COLUMNS + (column ^ row % 4 * 8)) * sizeof(float);
    }

    __device__ void put(const Tile &corner, const float (&sums)[SUMS]) const
    {
        const int lane = threadIdx.x % 32, column = lane % ROW_LANES * RUN;
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            const float *own = sums + part * PART_SUMS;
#pragma unroll
            for (int i = 0; i < PART_SUMS; i += 2)
                asm volatile("st.shared.v2.f32 [%0], {%1,%2};" ::"r"(
                                 address(i / 2 % 2 * 8 + lane / 4, i / 4 * 8 + lane % 4 * 2)),
                             "f"(own[i]), "f"(own[i + 1])
                             : "memory");
            __syncwarp();
#pragma unroll 2
            for (int row = lane / ROW_LANES; row < 16; row += 32 / ROW_LANES) {
                float run[RUN];
                asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];"
                             : "=f"(run[0]), "=f"(run[1]), "=f"(run[2]), "=f"(run[3])
                             : "r"(address(row, column))
                             : "memory");
                store_run<T, RUN>(args, corner.matrix, corner.row + row,
                                  corner.column + part * PART_COLUMNS + column, run);
            }
            __syncwarp();
        }
    }
    __device__ void proceed() const
    {
    }
    __device__ void finish() const
    {
    }
};

/* Overwrites a c whose rows start and end on 16 bytes, through the tensor copy engine. A tile is
 * only rounded at first, and leaves a part at a time while the tensor cores work on the next. */
template <class T> struct BoxWriter {
    static constexpr int PART_BYTES = WGMMA_STAGING_BYTES / 2;
    const MatmulArgs &args;
    unsigned staging;
    const CUtensorMap &map;
    Tile corner = {};
    int sent = PARTS;
    unsigned pairs[PARTS][PART_SUMS / 2] = {};

    __device__ void send(int part) const
    {
        const unsigned lane = threadIdx.x % 32, buffer = staging + part % 2 * PART_BYTES;

        if (lane == 0)
            asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
        __syncwarp();
#pragma unroll
        for (int i = 0; i < PART_SUMS / 2; i += 4)
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                             buffer + swizzled_offset(lane % 16, i * 8 + lane / 16 * 16)),
                         "r"(pairs[part][i]), "r"(pairs[part][i + 1]), "r"(pairs[part][i + 2]),
                         "r"(pairs[part][i + 3])
                         : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (lane == 0)
            asm volatile(
                "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];\n"
                "cp.async.bulk.commit_group;" ::"l"(&map),
                "r"(corner.column + part * PART_COLUMNS), "r"(corner.row), "r"(corner.matrix),
                "r"(buffer)
                : "memory");
    }

    __device__ void send_until(int end)
    {
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            if (part >= sent && part < end)
                send(part);
        sent = end;
    }

    __device__ void put(const Tile &next, const float (&sums)[SUMS])
    {
        const float alpha = args.alpha;

        send_until(PARTS);
#pragma unroll
        for (int i = 0; i < SUMS; i += 2) {
            unsigned &pair = pairs[i / PART_SUMS][i % PART_SUMS / 2];
            const float low = fma(alpha, sums[i], 0.0f), high = fma(alpha, sums[i + 1], 0.0f);
            if constexpr (std::is_same_v<T, __half>)
                asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
            else
                asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        }
        corner = next;
        sent = 0;
    }
    __device__ void proceed()
    {
        if (sent < PARTS)
            send_until(sent + 1);
    }
    /* The block's shared memory must outlast the copies. */
    __device__ void finish()
    {
        send_until(PARTS);
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
};
