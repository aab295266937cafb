/* The kernels that open and close every batch; see slab.h. */
#include "daemon/ipc/slab.h"

#define CELLS_PER_THREAD (SLAB_PIECE_BYTES / 16 / SLAB_THREADS)

/* Paints or checks the bytes from `first` on of one word. Returns whether they were broken. */
static __device__ bool tend_word(uint32_t *word, uint32_t pattern, uint32_t first, bool paint)
{
    if (!paint)
        return (*word ^ pattern) >> 8 * first != 0;
    if (first == 0) {
        *word = pattern;
        return false;
    }
#pragma unroll 1
    for (uint32_t i = first; i < 4; i++)
        reinterpret_cast<uint8_t *>(word)[i] = pattern >> 8 * i;
    return false;
}

static __device__ void note_broken(SlabHeader *header, uint8_t *guard)
{
    *guard = 1;
    header->any_guard_broken = 1;
    __threadfence_system();
}

/* These paint or check this thread's word of one guard, and return whether it was broken. */
static __device__ bool tend_guard_before(uint64_t address, uint32_t seed, bool paint)
{
    uint32_t *words = reinterpret_cast<uint32_t *>(address), i = threadIdx.x;

    return i < GUARD_BYTES / 4 && tend_word(words - 1 - i, guard_word(seed - 1 - i), 0, paint);
}

static __device__ bool tend_guard_after(uint64_t address, uint64_t size_bytes, uint32_t seed,
                                        bool paint)
{
    uint32_t *after = reinterpret_cast<uint32_t *>(address) + size_bytes / 4;
    uint32_t ragged = size_bytes % 4, i = threadIdx.x;

    static_assert(SLAB_THREADS * 4 >= 2 * GUARD_BYTES, "there is a thread for each word");
    return 4 * i < ragged + GUARD_AFTER_BYTES(size_bytes) &&
           tend_word(after + i, guard_word(seed + i), i == 0 ? ragged : 0, paint);
}

static __device__ void tend_guards(const SlabArgument &slab, const CopyDescriptor &copy,
                                   bool opening)
{
    SlabHeader *header = reinterpret_cast<SlabHeader *>(slab.header);
    bool paint = opening && (copy.flags & COPY_PAINT);
    GuardResult *guards = &header->guards[slab.first + blockIdx.x];

    if (tend_guard_before(copy.address, copy.seed, paint))
        note_broken(header, opening ? &guards->earlier : &guards->before);
    if (tend_guard_after(copy.address, copy.size_bytes, copy.seed, paint))
        note_broken(header, opening ? &guards->earlier : &guards->after);
}

/* Moves this block's piece; with no `from`, zeros. All of a thread's loads come before its stores,
 * so that they cross the bus together. */
static __device__ void move_piece(uint64_t to, uint64_t from, uint32_t size_bytes)
{
    uint32_t first = blockIdx.y * (SLAB_PIECE_BYTES / 16) + threadIdx.x, cells = size_bytes / 16;
    uint32_t tail = cells * 16 + threadIdx.x;
    uint4 held[CELLS_PER_THREAD];

#pragma unroll
    for (uint32_t k = 0, i = first; k < CELLS_PER_THREAD && i < cells; k++, i += SLAB_THREADS)
        held[k] = from ? reinterpret_cast<const uint4 *>(from)[i] : uint4{};
    if (blockIdx.y == 0 && tail < size_bytes)
        reinterpret_cast<uint8_t *>(to)[tail] =
            from ? reinterpret_cast<const uint8_t *>(from)[tail] : 0;
#pragma unroll
    for (uint32_t k = 0, i = first; k < CELLS_PER_THREAD && i < cells; k++, i += SLAB_THREADS)
        reinterpret_cast<uint4 *>(to)[i] = held[k];
}

/* One in pinned memory is fetched once for the whole block. */
static __device__ CopyDescriptor fetch_copy(const SlabArgument &slab)
{
    __shared__ CopyDescriptor fetched;
    const SlabHeader *header = reinterpret_cast<const SlabHeader *>(slab.header);

    if (blockIdx.x < SLAB_INLINE_COPIES)
        return slab.copies[blockIdx.x];
    if (threadIdx.x < sizeof fetched / 8)
        reinterpret_cast<uint64_t *>(&fetched)[threadIdx.x] = reinterpret_cast<const uint64_t *>(
            &header->copies[slab.first + blockIdx.x])[threadIdx.x];
    __syncthreads();
    return fetched;
}

static __device__ uint64_t now_ns()
{
    uint64_t now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static __device__ void write_mark(const SlabArgument &slab, uint64_t count, uint64_t elapsed_ns)
{
    asm volatile("st.volatile.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(slab.mark), "l"(count), "l"(elapsed_ns)
                 : "memory");
}

extern "C" __global__ void slab_open(const __grid_constant__ SlabArgument slab)
{
    MarkState *state = reinterpret_cast<MarkState *>(slab.mark_state);
    bool leads = blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0;
    uint64_t count = leads ? state->count + 1 : 0;

    if (blockIdx.x < slab.count) {
        CopyDescriptor copy = fetch_copy(slab);

        if (copy.flags & COPY_FILL)
            move_piece(copy.address, copy.source, copy.size_bytes);
        if (blockIdx.y == 0)
            tend_guards(slab, copy, true);
    }
    if (leads) {
        state->count = count;
        state->opened_ns = now_ns();
        write_mark(slab, count, 0);
    }
}

/* Each block makes what it wrote visible to the host before it counts itself done, and the last to
 * do so raises the mark. The host's acquire in mark_count() pairs with those fences. */
extern "C" __global__ void slab_close(const __grid_constant__ SlabArgument slab)
{
    MarkState *state = reinterpret_cast<MarkState *>(slab.mark_state);
    uint64_t count = state->count + 1, elapsed_ns = now_ns() - state->opened_ns;
    uint32_t blocks = gridDim.x * gridDim.y;
    bool wrote_to_host = false;

    if (blockIdx.x < slab.count) {
        CopyDescriptor copy = fetch_copy(slab);

        wrote_to_host = copy.destination && blockIdx.y * SLAB_PIECE_BYTES < copy.size_bytes;
        if (wrote_to_host)
            move_piece(copy.destination, copy.address, copy.size_bytes);
        if (blockIdx.y == 0 && !(copy.flags & COPY_HIDDEN))
            tend_guards(slab, copy, false);
    }
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    if (wrote_to_host)
        __threadfence_system();
    else
        __threadfence();
    if (blocks > 1 && atomicInc(&state->blocks_done, blocks - 1) != blocks - 1)
        return;
    state->count = count;
    __threadfence();
    write_mark(slab, count, elapsed_ns);
}

/* slab_close() for a few copies that send nothing to the host, as between jobs on residents. It is
 * one block, with a warp for each copy, which saves the count of blocks and its fences. */
extern "C" __global__ void slab_mark(const __grid_constant__ SlabArgument slab)
{
    MarkState *state = reinterpret_cast<MarkState *>(slab.mark_state);
    SlabHeader *header = reinterpret_cast<SlabHeader *>(slab.header);
    uint64_t count = state->count + 1, opened_ns = state->opened_ns, closed_ns = now_ns();
    const CopyDescriptor &copy = slab.copies[threadIdx.y];

    if (threadIdx.y < slab.count && !(copy.flags & COPY_HIDDEN)) {
        const uint32_t *words = reinterpret_cast<const uint32_t *>(copy.address);
        uint32_t ragged = copy.size_bytes % 4, before = 0, after = 0;
        uint32_t after_words = (ragged + GUARD_AFTER_BYTES(copy.size_bytes)) / 4;

        /* No load depends on another, or on a branch, so they all overlap. */
#pragma unroll
        for (uint32_t k = 0, i = threadIdx.x; k < GUARD_BYTES / 4 / 32; k++, i += 32)
            before |= *(words - 1 - i) ^ guard_word(copy.seed - 1 - i);
#pragma unroll
        for (uint32_t k = 0; k < 2 * GUARD_BYTES / 4 / 32; k++) {
            uint32_t i = min(threadIdx.x + 32 * k, after_words - 1);

            after |= (words[copy.size_bytes / 4 + i] ^ guard_word(copy.seed + i)) >>
                     (i == 0 ? 8 * ragged : 0);
        }
        if (before)
            note_broken(header, &header->guards[slab.first + threadIdx.y].before);
        if (after)
            note_broken(header, &header->guards[slab.first + threadIdx.y].after);
    }
    __syncthreads();
    if (threadIdx.x != 0 || threadIdx.y != 0)
        return;
    /* Once the last mark is seen, the next batch may read the count from another stream. */
    state->count = count;
    if (!slab.batch_goes_on)
        __threadfence();
    write_mark(slab, count, closed_ns - opened_ns);
}

/* Copies residents to the host, ahead of slab_open(). blockIdx.x is the resident. */
extern "C" __global__ void slab_save(const SlabHeader *header)
{
    SaveCopy save = header->saves[blockIdx.x];

    move_piece(save.destination, save.source, save.size_bytes);
    /* Rolling back paints the guards again, which would hide an earlier kernel's stray write. */
    if (blockIdx.y == 0 && save.spoiled &&
        (tend_guard_before(save.source, save.seed, false) ||
         tend_guard_after(save.source, save.size_bytes, save.seed, false)))
        *reinterpret_cast<volatile uint64_t *>(save.spoiled) = 1;
    __threadfence_system();
}

/* Paints or checks the slack around fenced buffers. blockIdx.x is the slack. */
extern "C" __global__ void slab_slack(SlabHeader *header, uint32_t paint)
{
    Slack *slack = &header->slacks[blockIdx.x];
    uint64_t start = slack->address, end = start + slack->size_bytes, bias = slack->bias;
    uint64_t step = 4ull * SLAB_THREADS * gridDim.y;
    unsigned long long count = 0, first = 0, last = 0;

    for (uint64_t at = start / 4 * 4 + 4 * (blockIdx.y * SLAB_THREADS + threadIdx.x); at < end;
         at += step) {
        uint32_t *word = reinterpret_cast<uint32_t *>(at);
        uint32_t pattern = guard_word((at + bias) / 4 + ((at + bias) >> 32));
        uint32_t ragged = at < start ? start - at : 0;

        if (!tend_word(word, pattern, ragged, paint))
            continue;
#pragma unroll 1
        for (uint32_t i = ragged; i < 4; i++) {
            if (((*word ^ pattern) >> 8 * i & 0xff) == 0)
                continue;
            last = at + i - start;
            first = count++ ? first : last;
        }
    }
    if (count > 0) {
        atomicAdd(&slack->count, count);
        atomicMax(&slack->first_inverted, ~first);
        atomicMax(&slack->last, last);
        __threadfence_system();
    }
}
