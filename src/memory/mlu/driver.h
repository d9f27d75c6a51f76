/* SPDX-License-Identifier: Apache-2.0 */
/* The part of Cambricon's CNDrv that gpuwire uses, declared here so that it builds anywhere. */
#ifndef GW_MEMORY_MLU_DRIVER_H
#define GW_MEMORY_MLU_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t gw_cn_device; /* a handle, not an index */
typedef uint64_t gw_cn_address;

enum {
    GW_CN_NOT_READY = 1,
    GW_CN_NO_DEVICE = 100004,
    GW_CN_NOT_SUPPORTED = 100050,
    GW_CN_OUT_OF_MEMORY = 100100,
    GW_CN_OVER_PROCESS_LIMIT = 100101,
    GW_CN_DMABUF_SUPPORTED = 0x313,
    GW_CN_RANGE_DMABUF = 1,
    GW_CN_MEMORY_TYPE = 1,
    GW_CN_MEMORY_CONTEXT = 6,
    GW_CN_MEMORY_DEVICE_ORDINAL = 7,
    GW_CN_TYPE_DEVICE = 2,
    GW_CN_NOTIFIER_UNTIMED = 4,
    GW_CN_IPC_PEER_ACCESS = 2,
    GW_CN_CAPTURE_MODE_RELAXED = 2,
};

/* The default queues that have a name, beside NULL. CUDA and HIP number them the other way. */
#define GW_CN_QUEUE_PER_THREAD ((void *)1)
#define GW_CN_QUEUE_LEGACY ((void *)2)

/* X(symbol, parameters). Contexts, queues, notifiers and IPC handles are opaque pointers. */
#define GW_CN_REQUIRED(X)                                                 \
    X(cnInit, (unsigned))                                                 \
    X(cnGetErrorString, (int, const char **))                             \
    X(cnDeviceGetCount, (int *))                                          \
    X(cnDeviceGet, (gw_cn_device *, int))                                 \
    X(cnDeviceGetName, (char *, unsigned, gw_cn_device))                  \
    X(cnDeviceGetPCIBusId, (char *, int, gw_cn_device))                   \
    X(cnDeviceTotalMem, (uint64_t *, gw_cn_device))                       \
    X(cnDeviceGetAttribute, (int *, int, gw_cn_device))                   \
    X(cnSharedContextAcquire, (void **, gw_cn_device))                    \
    X(cnCtxGetCurrent, (void **))                                         \
    X(cnCtxSetCurrent, (void *))                                          \
    X(cnMalloc, (gw_cn_address *, uint64_t))                              \
    X(cnMallocPeerAble, (gw_cn_address *, uint64_t))                      \
    X(cnFree, (gw_cn_address))                                            \
    X(cnMallocHost, (void **, uint64_t))                                  \
    X(cnFreeHost, (void *))                                               \
    X(cnGetMemAttribute, (void *, int, gw_cn_address))                    \
    X(cnMemGetAddressRange, (gw_cn_address *, uint64_t *, gw_cn_address)) \
    X(cnMemcpyAsync, (gw_cn_address, gw_cn_address, uint64_t, void *))    \
    X(cnMemsetD8Async, (gw_cn_address, unsigned char, uint64_t, void *))  \
    X(cnCreateQueue, (void **, unsigned))                                 \
    X(cnDestroyQueue, (void *))                                           \
    X(cnQueryQueue, (void *))                                             \
    X(cnQueueSync, (void *))                                              \
    X(cnQueueGetContext, (void *, void **))                               \
    X(cnCreateNotifier, (void **, unsigned))                              \
    X(cnDestroyNotifier, (void *))                                        \
    X(cnPlaceNotifier, (void *, void *))                                  \
    X(cnQueryNotifier, (void *))                                          \
    X(cnIpcGetMemHandle, (void **, gw_cn_address))                        \
    X(cnIpcOpenMemHandle, (gw_cn_address *, void *, unsigned))            \
    X(cnIpcCloseMemHandle, (gw_cn_address))

/* NULL on older drivers. */
#define GW_CN_OPTIONAL(X)                                                             \
    X(cnMemcpyAsync_V2, (gw_cn_address, gw_cn_address, uint64_t, void *))             \
    X(cnMemcpyAsync_V3, (gw_cn_address, gw_cn_address, uint64_t, void *))             \
    X(cnMemcpy2DAsync,                                                                \
      (gw_cn_address, uint64_t, gw_cn_address, uint64_t, uint64_t, uint64_t, void *)) \
    X(cnQueueIsCapturing, (void *, int *))                                            \
    X(cnThreadExchangeQueueCaptureMode, (unsigned *))                                 \
    X(cnInvokeHostFunc, (void *, void (*)(void *), void *))                           \
    X(cnMemGetHandleForAddressRange, (void *, gw_cn_address, size_t, int, uint64_t))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define GW_CN_FIELD(symbol, parameters) int(*symbol) parameters;
struct gw_cn_driver {
    GW_CN_REQUIRED(GW_CN_FIELD)
    GW_CN_OPTIONAL(GW_CN_FIELD)
};

/* Valid once gw_cn_loaded or gw_cn_start has succeeded. */
extern struct gw_cn_driver gw_cn;

/* Whether the process has the driver loaded already. Never loads or starts it. */
bool gw_cn_loaded(void);

/* Loads and starts the driver. -ENODEV says that it, or any card, is absent. */
int gw_cn_start(void);

/* Turns a driver result into 0, or a negative errno with a message that names the call. */
int gw_cn_check(int result, const char *call);
#define GW_CN(call, ...) gw_cn_check(gw_cn.call(__VA_ARGS__), #call)

/* The one that CNRT and torch_mlu use. Two contexts of a card cannot copy to each other. */
int gw_cn_shared_context(int index, void **context);

/* These make it, or the context of a caller's queue, current until gw_cn_leave. */
int gw_cn_enter(int index);
int gw_cn_enter_queue(int index, void *queue);
void gw_cn_leave(void);

#endif
