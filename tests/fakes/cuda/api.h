/* SPDX-License-Identifier: Apache-2.0 */
/* The CUDA driver API: the toolkit's header where there is one, else just what the stand-in has. */
#ifndef FAKE_CUDA_API_H
#define FAKE_CUDA_API_H

#include <stddef.h>

#ifdef FAKE_HAVE_CUDA_H
#include <cuda.h>
/* Older names that drivers still export, and that the header hides. */
#undef cuDevicePrimaryCtxRelease
#undef cuIpcOpenMemHandle
#undef cuDeviceGetUuid
#else
#include "cuda/minimal.h"
#endif

CUresult cuDevicePrimaryCtxRelease(CUdevice dev);
CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev);
#if !defined(CUDA_VERSION) || CUDA_VERSION >= 13000
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);
#endif

/* These hold for both headers, so the two agree. */
_Static_assert(sizeof(CUmemAllocationProp) == 32, "CUmemAllocationProp");
_Static_assert(offsetof(CUmemAllocationProp, location.id) == 12, "CUmemAllocationProp");
_Static_assert(sizeof(CUDA_MEMCPY2D) == 128, "CUDA_MEMCPY2D");
_Static_assert(sizeof(CUipcMemHandle) == 64, "CUipcMemHandle");
_Static_assert(sizeof(CUmemAccessDesc) == 12, "CUmemAccessDesc");
_Static_assert(offsetof(CUmemAccessDesc, flags) == 8, "CUmemAccessDesc");

#endif
