/* Differential kernels built on CUB's warp and block primitives. */
#include "tests/sim/kernels/shape.h"

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>

KERNEL(cub_block_reduce, 4, 200)
{
    using Reduce = cub::BlockReduce<long long, 200>;
    __shared__ Reduce::TempStorage storage;
    long long sum = Reduce(storage).Sum((int)in[thread_index()], 170);

    if (threadIdx.x == 0)
        reinterpret_cast<long long *>(out)[blockIdx.x] = sum;
}

KERNEL(cub_block_scan, 4, 128)
{
    using Load = cub::BlockLoad<unsigned, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<unsigned, 128>;
    __shared__ Load::TempStorage load_storage;
    __shared__ Scan::TempStorage scan_storage;
    unsigned items[4];

    Load(load_storage).Load(in + blockIdx.x * 512, items);
    Scan(scan_storage).ExclusiveSum(items, items);
    cub::StoreDirectBlocked(threadIdx.x, out + blockIdx.x * 512, items);
}

KERNEL(cub_radix_sort, 2, 128)
{
    using Sort = cub::BlockRadixSort<float, 128, 2>;
    __shared__ Sort::TempStorage storage;
    float keys[] = {unit(in[thread_index()]), unit(in[thread_index() + 256])};

    Sort(storage).Sort(keys);
    cub::StoreDirectBlocked(thread_index(), reinterpret_cast<float *>(out), keys);
}

KERNEL(cub_segmented_warp_reduce, 2, 64)
{
    using Reduce = cub::WarpReduce<int, 16>;
    __shared__ Reduce::TempStorage storage[4];
    bool head = threadIdx.x % 16 == 0 || in[thread_index()] % 5 == 0;
    int sum = Reduce(storage[threadIdx.x / 16]).HeadSegmentedSum(in[thread_index()] >> 8, head);

    out[thread_index()] = head ? sum : 0;
}

struct Less {
    __device__ bool operator()(int a, int b) const
    {
        return a < b;
    }
};

KERNEL(cub_warp_merge_sort, 2, 32)
{
    using Sort = cub::WarpMergeSort<int, 3>;
    __shared__ Sort::TempStorage storage;
    int keys[3];

    cub::LoadDirectBlocked(thread_index(), reinterpret_cast<const int *>(in), keys);
    Sort(storage).Sort(keys, Less());
    cub::StoreDirectBlocked(thread_index(), reinterpret_cast<int *>(out), keys);
}
