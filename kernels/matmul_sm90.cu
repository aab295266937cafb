/* Multiplication of large f16 and bf16 matrices on compute capability 9.0.
 *
 * One thread feeds a ring in shared memory through the tensor copy engine, which also swizzles the
 * slices and pads them with zeros. Two warpgroups each multiply 64 x 256 elements out of it. */
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "kernels/matmul_tile.cuh"

namespace
{

constexpr int GROUP_THREADS = 128, CONSUMERS = 2 * GROUP_THREADS, SUMS = WGMMA_N / 2;
constexpr int LINE_BYTES = WGMMA_BOX * 2, BOX_BYTES = WGMMA_BOX * LINE_BYTES;
constexpr int A_BYTES = WGMMA_M * LINE_BYTES, STAGE_BYTES = A_BYTES + WGMMA_N * LINE_BYTES;
static_assert(WGMMA_K == WGMMA_BOX && WGMMA_THREADS == CONSUMERS + 32, "the layout assumes these");

struct Barrier {
    uint64_t state;

    __device__ unsigned address() const
    {
        return __cvta_generic_to_shared(&state);
    }
    __device__ void init(unsigned arrivals)
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                     : "memory");
    }
    __device__ void arrive()
    {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
    }
    __device__ void arrive_and_expect(unsigned bytes)
    {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()),
                     "r"(bytes)
                     : "memory");
    }
    __device__ void wait(unsigned phase)
    {
        for (unsigned done = 0; !done;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, p; }"
                         : "=r"(done)
                         : "r"(address()), "r"(phase % 2)
                         : "memory");
    }
};

template <int ROWS>
__device__ void copy_slice(unsigned to, const CUtensorMap &map, const View &view, int matrix,
                           int row, int k, Barrier &full)
{
    const bool along_k = view.column_stride == 1;
#pragma unroll
    for (int i = 0; i < ROWS; i += WGMMA_BOX)
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to + i * LINE_BYTES),
                     "l"(&map), "r"(along_k ? k : row + i), "r"(along_k ? row + i : k),
                     "r"(view.batch_stride ? matrix : 0), "r"(full.address())
                     : "memory");
}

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
    asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" SUM_OPERANDS \
                 "}, %128, %129, 1, 1, 1, %130, %131;"                                          \
                 : SUMS_64(0), SUMS_64(64)                                                      \
                 : "l"(describe<A_ALONG_K>(a, k)), "l"(describe<B_ALONG_K>(b, k)),              \
                   "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)))

/* Multiplies every slice as it arrives, and hands each back once the next is under way. */
template <class T, bool A_ALONG_K, bool B_ALONG_K>
__device__ void consume(float (&sums)[SUMS], unsigned ring, int slices, Barrier *full,
                        Barrier *empty)
{
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++) {
        const unsigned stage = ring + slice % WGMMA_STAGES * STAGE_BYTES;
        const unsigned a = stage + threadIdx.x / GROUP_THREADS * BOX_BYTES, b = stage + A_BYTES;
        full[slice % WGMMA_STAGES].wait(slice / WGMMA_STAGES);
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
        if (slice > 0 && threadIdx.x % 32 == 0)
            empty[(slice - 1) % WGMMA_STAGES].arrive();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64)::"memory");
}

/* Passes the sums through shared memory, so that each warp writes whole rows of c. */
template <class T>
__device__ void store_sums(const MatmulArgs &args, const Tile &tile, const float (&sums)[SUMS],
                           float *staging)
{
    constexpr int PITCH = WGMMA_N + 8, RUN = 4;
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * 16;

    /* The ring is free only when both warpgroups have finished with it. */
    asm volatile("bar.sync 1, %0;" ::"n"(CONSUMERS) : "memory");
#pragma unroll
    for (int i = 0; i < SUMS; i += 2)
        *reinterpret_cast<float2 *>(staging + (top + i / 2 % 2 * 8 + lane / 4) * PITCH + i / 4 * 8 +
                                    lane % 4 * 2) = {sums[i], sums[i + 1]};
    __syncwarp();
#pragma unroll 2
    for (int row = top; row < top + 16; row++)
#pragma unroll
        for (int start = 0; start < WGMMA_N; start += 32 * RUN) {
            const int column = start + lane * RUN;
            const auto run = *reinterpret_cast<Pack<float, RUN> *>(staging + row * PITCH + column);
            store_run<T, RUN>(args, tile.matrix, tile.row + row, tile.column + column, run.at);
        }
}

template <class T>
__device__ void multiply(const MatmulArgs &args, const CUtensorMap &a, const CUtensorMap &b)
{
    extern __shared__ uint4 dynamic_shared[];
    __shared__ Barrier full[WGMMA_STAGES], empty[WGMMA_STAGES];
    const unsigned ring =
        (unsigned(__cvta_generic_to_shared(dynamic_shared)) + WGMMA_ALIGNMENT - 1) &
        ~(WGMMA_ALIGNMENT - 1u);
    const Tile tile = tile_of_block(args, WGMMA_M, WGMMA_N);
    const int slices = (args.k + WGMMA_K - 1) / WGMMA_K;

    if (threadIdx.x < WGMMA_STAGES) {
        full[threadIdx.x].init(1);
        empty[threadIdx.x].init(CONSUMERS / 32);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();

    if (threadIdx.x < CONSUMERS) {
        const bool a_along_k = args.a.column_stride == 1, b_along_k = args.b.column_stride == 1;
        float sums[SUMS] = {};
        if (a_along_k && b_along_k)
            consume<T, true, true>(sums, ring, slices, full, empty);
        else if (a_along_k)
            consume<T, true, false>(sums, ring, slices, full, empty);
        else if (b_along_k)
            consume<T, false, true>(sums, ring, slices, full, empty);
        else
            consume<T, false, false>(sums, ring, slices, full, empty);
        store_sums<T>(args, tile, sums, reinterpret_cast<float *>(dynamic_shared));
    } else if (threadIdx.x == CONSUMERS) {
        for (int slice = 0; slice < slices; slice++) {
            const int stage = slice % WGMMA_STAGES, k = slice * WGMMA_K;
            const unsigned to = ring + stage * STAGE_BYTES;
            if (slice >= WGMMA_STAGES)
                empty[stage].wait(slice / WGMMA_STAGES - 1);
            full[stage].arrive_and_expect(STAGE_BYTES);
            copy_slice<WGMMA_M>(to, a, args.a, tile.matrix, tile.row, k, full[stage]);
            copy_slice<WGMMA_N>(to + A_BYTES, b, args.b, tile.matrix, tile.column, k, full[stage]);
        }
    }
}

} // namespace

#define KERNEL(name, T)                                                    \
    extern "C" __global__ void __launch_bounds__(WGMMA_THREADS, 1)         \
        name(const MatmulArgs args, const __grid_constant__ CUtensorMap a, \
             const __grid_constant__ CUtensorMap b)                        \
    {                                                                      \
        multiply<T>(args, a, b);                                           \
    }

KERNEL(wgmma_f16, __half)
KERNEL(wgmma_bf16, __nv_bfloat16)
