/* A strided array as a kernel sees it. Shared by C and CUDA. */
#ifndef KERNELS_VIEW_H
#define KERNELS_VIEW_H

#include <stdint.h>

typedef struct View {
    void *data;
    int64_t batch_stride, row_stride, column_stride; /* in elements */
} View;

#ifdef __CUDACC__
template <class T>
__device__ inline T &element(const View &view, int64_t matrix, int64_t row, int64_t column)
{
    return static_cast<T *>(view.data)[matrix * view.batch_stride + row * view.row_stride +
                                       column * view.column_stride];
}
#endif

#endif
