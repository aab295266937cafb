/* The CUDA driver, as one table of versioned function pointers filled by dlopen. The simulated GPU
 * is another library behind the same table. Any thread calls it once it is open. */
#pragma once

#include "protocol/simulator.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <glib.h>
#include <stdbool.h>

/* X(member, exported symbol, type). Every version named here exists in a 12.4 driver. */
/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(Init, cuInit, PFN_cuInit_v2000) \
    X(DriverGetVersion, cuDriverGetVersion, PFN_cuDriverGetVersion_v2020) \
    X(GetErrorName, cuGetErrorName, PFN_cuGetErrorName_v6000) \
    X(GetErrorString, cuGetErrorString, PFN_cuGetErrorString_v6000) \
    X(DeviceGetCount, cuDeviceGetCount, PFN_cuDeviceGetCount_v2000) \
    X(DeviceGet, cuDeviceGet, PFN_cuDeviceGet_v2000) \
    X(DeviceGetName, cuDeviceGetName, PFN_cuDeviceGetName_v2000) \
    X(DeviceGetUuid, cuDeviceGetUuid_v2, PFN_cuDeviceGetUuid_v11040) \
    X(DeviceGetAttribute, cuDeviceGetAttribute, PFN_cuDeviceGetAttribute_v2000) \
    X(DeviceCanAccessPeer, cuDeviceCanAccessPeer, PFN_cuDeviceCanAccessPeer_v4000) \
    X(DeviceTotalMem, cuDeviceTotalMem_v2, PFN_cuDeviceTotalMem_v3020) \
    X(CtxCreate, cuCtxCreate_v2, PFN_cuCtxCreate_v3020) \
    X(CtxDestroy, cuCtxDestroy_v2, PFN_cuCtxDestroy_v4000) \
    X(CtxSetCurrent, cuCtxSetCurrent, PFN_cuCtxSetCurrent_v4000) \
    X(CtxSetLimit, cuCtxSetLimit, PFN_cuCtxSetLimit_v3010) \
    X(CtxSynchronize, cuCtxSynchronize, PFN_cuCtxSynchronize_v2000) \
    X(MemGetInfo, cuMemGetInfo_v2, PFN_cuMemGetInfo_v3020) \
    X(MemAlloc, cuMemAlloc_v2, PFN_cuMemAlloc_v3020) \
    X(MemFree, cuMemFree_v2, PFN_cuMemFree_v3020) \
    X(MemHostAlloc, cuMemHostAlloc, PFN_cuMemHostAlloc_v2020) \
    X(MemFreeHost, cuMemFreeHost, PFN_cuMemFreeHost_v2000) \
    X(MemHostGetDevicePointer, cuMemHostGetDevicePointer_v2, PFN_cuMemHostGetDevicePointer_v3020) \
    X(MemHostRegister, cuMemHostRegister_v2, PFN_cuMemHostRegister_v6050) \
    X(MemHostUnregister, cuMemHostUnregister, PFN_cuMemHostUnregister_v4000) \
    X(MemPoolCreate, cuMemPoolCreate, PFN_cuMemPoolCreate_v11020) \
    X(MemPoolDestroy, cuMemPoolDestroy, PFN_cuMemPoolDestroy_v11020) \
    X(MemPoolSetAttribute, cuMemPoolSetAttribute, PFN_cuMemPoolSetAttribute_v11020) \
    X(MemPoolGetAttribute, cuMemPoolGetAttribute, PFN_cuMemPoolGetAttribute_v11020) \
    X(MemPoolTrimTo, cuMemPoolTrimTo, PFN_cuMemPoolTrimTo_v11020) \
    X(MemAllocFromPoolAsync, cuMemAllocFromPoolAsync, PFN_cuMemAllocFromPoolAsync_v11020) \
    X(MemFreeAsync, cuMemFreeAsync, PFN_cuMemFreeAsync_v11020) \
    X(MemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, PFN_cuMemcpyHtoDAsync_v3020) \
    X(MemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, PFN_cuMemcpyDtoHAsync_v3020) \
    X(MemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, PFN_cuMemcpyDtoDAsync_v3020) \
    X(MemsetD8Async, cuMemsetD8Async, PFN_cuMemsetD8Async_v3020) \
    X(MemGetAllocationGranularity, cuMemGetAllocationGranularity, \
      PFN_cuMemGetAllocationGranularity_v10020) \
    X(MemCreate, cuMemCreate, PFN_cuMemCreate_v10020) \
    X(MemRelease, cuMemRelease, PFN_cuMemRelease_v10020) \
    X(MemExportToShareableHandle, cuMemExportToShareableHandle, \
      PFN_cuMemExportToShareableHandle_v10020) \
    X(MemImportFromShareableHandle, cuMemImportFromShareableHandle, \
      PFN_cuMemImportFromShareableHandle_v10020) \
    X(MemAddressReserve, cuMemAddressReserve, PFN_cuMemAddressReserve_v10020) \
    X(MemAddressFree, cuMemAddressFree, PFN_cuMemAddressFree_v10020) \
    X(MemMap, cuMemMap, PFN_cuMemMap_v10020) \
    X(MemUnmap, cuMemUnmap, PFN_cuMemUnmap_v10020) \
    X(MemSetAccess, cuMemSetAccess, PFN_cuMemSetAccess_v10020) \
    X(StreamCreate, cuStreamCreate, PFN_cuStreamCreate_v2000) \
    X(StreamDestroy, cuStreamDestroy_v2, PFN_cuStreamDestroy_v4000) \
    X(StreamQuery, cuStreamQuery, PFN_cuStreamQuery_v2000) \
    X(StreamSynchronize, cuStreamSynchronize, PFN_cuStreamSynchronize_v2000) \
    X(StreamWaitEvent, cuStreamWaitEvent, PFN_cuStreamWaitEvent_v3020) \
    X(EventCreate, cuEventCreate, PFN_cuEventCreate_v2000) \
    X(EventDestroy, cuEventDestroy_v2, PFN_cuEventDestroy_v4000) \
    X(EventRecord, cuEventRecord, PFN_cuEventRecord_v2000) \
    X(EventQuery, cuEventQuery, PFN_cuEventQuery_v2000) \
    X(EventElapsedTime, cuEventElapsedTime, PFN_cuEventElapsedTime_v2000) \
    X(ModuleLoadDataEx, cuModuleLoadDataEx, PFN_cuModuleLoadDataEx_v2010) \
    X(ModuleUnload, cuModuleUnload, PFN_cuModuleUnload_v2000) \
    X(ModuleGetFunction, cuModuleGetFunction, PFN_cuModuleGetFunction_v2000) \
    X(ModuleGetFunctionCount, cuModuleGetFunctionCount, PFN_cuModuleGetFunctionCount_v12040) \
    X(ModuleEnumerateFunctions, cuModuleEnumerateFunctions, PFN_cuModuleEnumerateFunctions_v12040) \
    X(ModuleGetGlobal, cuModuleGetGlobal_v2, PFN_cuModuleGetGlobal_v3020) \
    X(FuncGetName, cuFuncGetName, PFN_cuFuncGetName_v12030) \
    X(FuncLoad, cuFuncLoad, PFN_cuFuncLoad_v12040) \
    X(FuncGetParamInfo, cuFuncGetParamInfo, PFN_cuFuncGetParamInfo_v12040) \
    X(FuncGetAttribute, cuFuncGetAttribute, PFN_cuFuncGetAttribute_v2020) \
    X(FuncSetAttribute, cuFuncSetAttribute, PFN_cuFuncSetAttribute_v9000) \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor, \
      PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050) \
    X(LaunchKernel, cuLaunchKernel, PFN_cuLaunchKernel_v4000) \
    X(LaunchKernelEx, cuLaunchKernelEx, PFN_cuLaunchKernelEx_v11060) \
    X(GraphCreate, cuGraphCreate, PFN_cuGraphCreate_v10000) \
    X(GraphDestroy, cuGraphDestroy, PFN_cuGraphDestroy_v10000) \
    X(GraphAddKernelNode, cuGraphAddKernelNode_v2, PFN_cuGraphAddKernelNode_v12000) \
    X(GraphInstantiateWithFlags, cuGraphInstantiateWithFlags, \
      PFN_cuGraphInstantiateWithFlags_v11040) \
    X(GraphExecDestroy, cuGraphExecDestroy, PFN_cuGraphExecDestroy_v10000) \
    X(GraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2, \
      PFN_cuGraphExecKernelNodeSetParams_v12000) \
    X(GraphLaunch, cuGraphLaunch, PFN_cuGraphLaunch_v10000) \
    X(LinkCreate, cuLinkCreate_v2, PFN_cuLinkCreate_v6050) \
    X(LinkAddData, cuLinkAddData_v2, PFN_cuLinkAddData_v6050) \
    X(LinkComplete, cuLinkComplete, PFN_cuLinkComplete_v5050) \
    X(LinkDestroy, cuLinkDestroy, PFN_cuLinkDestroy_v5050) \
    X(TensorMapEncodeTiled, cuTensorMapEncodeTiled, PFN_cuTensorMapEncodeTiled_v12000)
/* clang-format on */

typedef struct {
#define X(member, symbol, type) type member;
    DRIVER_FUNCTIONS(X)
#undef X
    /* NULL unless the driver is the simulator. */
    __typeof__(gpuqSimViewCreate) *SimViewCreate;
    __typeof__(gpuqSimViewDestroy) *SimViewDestroy;
} Driver;

/* Filled once for each process by driver_open(), and read-only from then on. */
extern Driver cu;

#define DRIVER_LIBRARY "libcuda.so.1"

/* Loads `library`, fills the table and calls cuInit. */
bool driver_open(const char *library, GError **error);

const char *driver_error_name(CUresult result);
/* True on success; otherwise sets "<what>: CUDA_ERROR_... (<the driver's words>)". */
bool driver_check(CUresult result, const char *what, GError **error);

/* What an error means for the process that sees it. Any call can return an earlier launch's. */
typedef enum {
    HARM_NONE,     /* at worst, that one call failed */
    HARM_FAULT,    /* a kernel crashed; the process can use no GPU again */
    HARM_HARDWARE, /* the same, but no kernel is to blame */
} Harm;

Harm driver_harm(CUresult result);
