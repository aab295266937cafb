/* The kernels that open and close every batch; see slab.h. */
#include "daemon/executor/slab.h"

enum class Pass {
    OPEN,
    CLOSE
};

static __device__ void carry(uint64_t to, uint64_t from, uint32_t size_bytes)
{
    uint32_t stride = gridDim.x * SLAB_THREADS;

#pragma unroll 1
    for (uint32_t i = blockIdx.x * SLAB_THREADS + threadIdx.x; i < size_bytes / 16; i += stride)
        reinterpret_cast<uint4 *>(to)[i] = reinterpret_cast<const uint4 *>(from)[i];
}

/* Returns whether this thread found its part of the guard broken. */
static __device__ bool tend(uint8_t *guard, uint32_t size_bytes, uint64_t position, bool paint)
{
    bool broken = false;

#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < size_bytes; i += SLAB_THREADS) {
        if (paint)
            guard[i] = guard_byte(position + i);
        else
            broken |= guard[i] != guard_byte(position + i);
    }
    return broken;
}

template <Pass pass> static __device__ void tend_all(const SlabArgument &slab)
{
    SlabHeader *header = reinterpret_cast<SlabHeader *>(slab.header);

    /* The last blocks come first, since the first are the busiest with the slab. */
#pragma unroll 1
    for (uint32_t i = gridDim.x - 1 - blockIdx.x; i < slab.guarded_count; i += gridDim.x) {
        Guarded *entry = &header->guarded[i];
        uint8_t *start = reinterpret_cast<uint8_t *>(entry->address);
        uint64_t size_bytes = entry->size_bytes, seed = entry->seed;
        bool paint = entry->paint != 0 && pass == Pass::OPEN;
        bool before = tend(start - GUARD_BYTES, GUARD_BYTES, seed, paint);
        bool after = tend(start + size_bytes, guard_after_bytes(size_bytes),
                          seed + GUARD_BYTES + size_bytes, paint);

        if (pass == Pass::OPEN && (before || after))
            entry->broken_earlier = 1;
        if (pass == Pass::CLOSE && before)
            entry->broken_before = 1;
        if (pass == Pass::CLOSE && after)
            entry->broken_after = 1;
    }
}

static __device__ void stamp(uint64_t *time_ns)
{
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        uint64_t now;

        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        *time_ns = now;
    }
}

extern "C" __global__ void slab_open(SlabArgument slab)
{
    carry(slab.device, slab.host, slab.size_bytes);
    tend_all<Pass::OPEN>(slab);
    stamp(&reinterpret_cast<SlabHeader *>(slab.header)->opened_ns);
}

extern "C" __global__ void slab_close(SlabArgument slab)
{
    stamp(&reinterpret_cast<SlabHeader *>(slab.header)->closed_ns);
    carry(slab.host, slab.device, slab.size_bytes);
    tend_all<Pass::CLOSE>(slab);
}
