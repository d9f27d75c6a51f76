/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The part of HIP that gpuwire uses, declared here so that it builds anywhere. It has none of what
 * differs between HIP 5, 6, 7 and Hygon's DTK: device properties, attributes and memory types.
 */
#ifndef GW_MEMORY_HIP_RUNTIME_H
#define GW_MEMORY_HIP_RUNTIME_H

#include "gpuwire.h"

#include <stdbool.h>

typedef struct ihipStream_t *gw_hip_stream;
typedef struct ihipEvent_t *gw_hip_event;
/* Of the real headers' types, these are enums. */
typedef unsigned gw_hip_enum;
typedef void gw_hip_callback(gw_hip_stream stream, gw_hip_enum status, void *argument);

typedef struct {
    char bytes[64];
} gw_hip_ipc_handle;

typedef struct {
    int type;
    int device;
    void *on_device;
    void *on_host;
    int managed;
    unsigned flags;
} gw_hip_pointer;

typedef struct {
    uint32_t size; /* HSA fills no more than this */
    gw_hip_enum type;
} gw_hsa_pointer;
struct hsa_agent_s;

/* X(name, name in the real headers, value) */
#define GW_HIP_CONSTANTS(X)                                               \
    X(INVALID_VALUE, hipErrorInvalidValue, 1)                             \
    X(OUT_OF_MEMORY, hipErrorOutOfMemory, 2)                              \
    X(NO_DEVICE, hipErrorNoDevice, 100)                                   \
    X(INVALID_DEVICE, hipErrorInvalidDevice, 101)                         \
    X(NOT_READY, hipErrorNotReady, 600)                                   \
    X(PEER_ACCESS_ALREADY_ENABLED, hipErrorPeerAccessAlreadyEnabled, 704) \
    X(NOT_SUPPORTED, hipErrorNotSupported, 801)                           \
    X(COPY_INFERRED, hipMemcpyDefault, 4)                                 \
    X(CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed, 2)               \
    X(POINTER_SYNC_MEMOPS, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)          \
    X(POINTER_BUFFER_ID, HIP_POINTER_ATTRIBUTE_BUFFER_ID, 7)              \
    X(STREAM_NON_BLOCKING, hipStreamNonBlocking, 1)                       \
    X(EVENT_DISABLE_TIMING, hipEventDisableTiming, 2)                     \
    X(HOST_PORTABLE, hipHostRegisterPortable, 1)                          \
    X(HOST_MAPPED, hipHostRegisterMapped, 2)                              \
    X(WAIT_VALUE_GTE, hipStreamWaitValueGte, 0)

#define GW_HSA_CONSTANTS(X)                         \
    X(HSA_UNKNOWN, HSA_EXT_POINTER_TYPE_UNKNOWN, 0) \
    X(HSA_LOCKED, HSA_EXT_POINTER_TYPE_LOCKED, 2)
/* From 5.6. */
#define GW_HSA_NEWER_CONSTANTS(X) X(HSA_HAS_DMABUF, HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED, 0x204)

#define GW_HIP_CONSTANT(name, real_name, value) GW_HIP_##name = (value),
enum { GW_HIP_CONSTANTS(GW_HIP_CONSTANT) GW_HSA_CONSTANTS(GW_HIP_CONSTANT) };
enum { GW_HSA_NEWER_CONSTANTS(GW_HIP_CONSTANT) };

/* X(symbol, parameters) */
#define GW_HIP_REQUIRED(X)                                                        \
    X(hipInit, (unsigned))                                                        \
    X(hipGetLastError, (void))                                                    \
    X(hipPeekAtLastError, (void))                                                 \
    X(hipGetDeviceCount, (int *))                                                 \
    X(hipGetDevice, (int *))                                                      \
    X(hipSetDevice, (int))                                                        \
    X(hipDeviceGetName, (char *, int, int))                                       \
    X(hipDeviceGetPCIBusId, (char *, int, int))                                   \
    X(hipDeviceTotalMem, (size_t *, int))                                         \
    X(hipDeviceGetStreamPriorityRange, (int *, int *))                            \
    X(hipDeviceEnablePeerAccess, (int, unsigned))                                 \
    X(hipMalloc, (void **, size_t))                                               \
    X(hipFree, (void *))                                                          \
    X(hipHostRegister, (void *, size_t, unsigned))                                \
    X(hipHostUnregister, (void *))                                                \
    X(hipHostGetDevicePointer, (void **, void *, unsigned))                       \
    X(hipPointerGetAttributes, (gw_hip_pointer *, const void *))                  \
    X(hipMemGetAddressRange, (void **, size_t *, void *))                         \
    X(hipMemcpyAsync, (void *, const void *, size_t, gw_hip_enum, gw_hip_stream)) \
    X(hipMemsetAsync, (void *, int, size_t, gw_hip_stream))                       \
    X(hipStreamCreateWithPriority, (gw_hip_stream *, unsigned, int))              \
    X(hipStreamGetPriority, (gw_hip_stream, int *))                               \
    X(hipStreamDestroy, (gw_hip_stream))                                          \
    X(hipStreamQuery, (gw_hip_stream))                                            \
    X(hipStreamSynchronize, (gw_hip_stream))                                      \
    X(hipStreamAddCallback, (gw_hip_stream, gw_hip_callback *, void *, unsigned)) \
    X(hipEventCreateWithFlags, (gw_hip_event *, unsigned))                        \
    X(hipEventRecord, (gw_hip_event, gw_hip_stream))                              \
    X(hipEventQuery, (gw_hip_event))                                              \
    X(hipEventDestroy, (gw_hip_event))                                            \
    X(hipIpcGetMemHandle, (gw_hip_ipc_handle *, void *))                          \
    X(hipIpcOpenMemHandle, (void **, gw_hip_ipc_handle, unsigned))                \
    X(hipIpcCloseMemHandle, (void *))

/* These are in HIP 5.2, but a DTK may lack them. */
#define GW_HIP_OPTIONAL(X)                                                                \
    X(hipPointerGetAttribute, (void *, gw_hip_enum, void *))                              \
    X(hipMemcpy2DAsync,                                                                   \
      (void *, size_t, const void *, size_t, size_t, size_t, gw_hip_enum, gw_hip_stream)) \
    X(hipStreamIsCapturing, (gw_hip_stream, gw_hip_enum *))                               \
    X(hipThreadExchangeStreamCaptureMode, (gw_hip_enum *))                                \
    X(hipStreamWaitValue32, (gw_hip_stream, void *, uint32_t, unsigned, uint32_t))

/* Not in 5.2. */
#define GW_HIP_NEWER(X) X(hipPointerSetAttribute, (const void *, gw_hip_enum, void *))

/* Found through the HIP library, so they are those of the HSA that it has started. */
#define GW_HSA_CALLS(X)                           \
    X(hsa_system_get_info, (gw_hip_enum, void *)) \
    X(hsa_amd_pointer_info,                       \
      (const void *, gw_hsa_pointer *, void *(*)(size_t), uint32_t *, struct hsa_agent_s **))
/* From 5.6. */
#define GW_HSA_NEWER(X) X(hsa_amd_portable_export_dmabuf, (const void *, size_t, int *, uint64_t *))

#define GW_HIP_ALL_OPTIONAL(X) GW_HIP_OPTIONAL(X) GW_HIP_NEWER(X) GW_HSA_CALLS(X) GW_HSA_NEWER(X)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define GW_HIP_FIELD(symbol, parameters) int(*symbol) parameters;
struct gw_hip_calls {
    GW_HIP_REQUIRED(GW_HIP_FIELD)
    GW_HIP_ALL_OPTIONAL(GW_HIP_FIELD)
    const char *(*hipGetErrorString)(int);
};

/* A process may have two runtimes. This is the one that the thread has entered. */
extern _Thread_local const struct gw_hip_calls *gw_hip;

/* Loads and starts the runtime whose cards are of this kind. -ENODEV if there is none. */
int gw_hip_start(enum gw_memory kind);

/* Whether a runtime that the process has loaded knows this as memory of such a card. */
bool gw_hip_owns(enum gw_memory kind, const void *memory, gw_hip_pointer *pointer);

#define GW_HIP_ANY_DEVICE (-1)

/* After gw_hip_start. Leaving restores the caller's device, and fetches any error of ours. */
int gw_hip_enter(enum gw_memory kind, int index);
void gw_hip_leave(void);

/* Turns a result into 0, or a negative errno with a message that names the call. */
int gw_hip_check(int result, const char *call);
#define GW_HIP(call, ...) gw_hip_check(gw_hip->call(__VA_ARGS__), #call)

#endif
