/* SPDX-License-Identifier: Apache-2.0 */
/*
 * gpuwire moves GPU and host memory between processes and hosts.
 *
 *   owner:  gw_open, gw_register, gw_expose, gw_listen
 *   other:  gw_open, gw_register, gw_connect, gw_lookup, gw_put or gw_get, gw_wait
 *
 * Calls return 0 or a negative errno, and gw_last_error() then names the cause. Outputs come last
 * and are written only on success. Every call is thread-safe, but a handle must not be freed while
 * another thread uses it. A forked child must not use its parent's handles.
 *
 * Option and info structs start with their size, and zero means "default" in every other field:
 *
 *   struct gw_options options = {.size = sizeof options, .lanes = 4};
 *
 * A NULL options pointer means all defaults. Strings and arrays are copied before a call returns.
 */
#ifndef GPUWIRE_H
#define GPUWIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GW_API __attribute__((visibility("default")))

#define GW_VERSION "0.2.0"
#define GW_DEFAULT_PORT 20886
#define GW_FOREVER (-1) /* as any timeout_ms; other negative values give -EINVAL */

/* Past these a call gives -E2BIG. */
#define GW_MAX_NAME 255                     /* bytes in a region's name */
#define GW_MAX_NOTIFICATION 65536           /* bytes in a notification */
#define GW_MAX_SEGMENTS 16777216            /* segments in a list, or page indices in a transfer */
#define GW_MAX_BLOCKS 4194304               /* blocks in a list or transfer */
#define GW_MAX_DIMENSIONS 4                 /* of a block */
#define GW_MAX_LAYOUT_REGIONS 4096          /* layers, or pairs of regions, in a layout */
#define GW_MAX_TRANSFER (UINT64_C(1) << 52) /* bytes that one request moves */
#define GW_MAX_LANES 32                     /* stream sockets to one peer, on one link */
#define GW_MAX_PEERS 4096                   /* connections of one node */
#define GW_MAX_RDMA_PORTS 32                /* that one node uses */
#define GW_MAX_GUARDS 8192                  /* of one region */
#define GW_MAX_AFTER 256                    /* streams that one request follows */

typedef struct gw_node gw_node;       /* an endpoint; owns every handle below */
typedef struct gw_region gw_region;   /* registered memory of this node */
typedef struct gw_peer gw_peer;       /* a connection, usable in both directions */
typedef struct gw_remote gw_remote;   /* memory that a peer has exposed */
typedef struct gw_list gw_list;       /* segments or blocks checked once, posted many times */
typedef struct gw_layout gw_layout;   /* pairs of regions cut into pages */
typedef struct gw_request gw_request; /* a transfer or notification under way */

/* The version of the library that was loaded. */
GW_API const char *gw_version(void);

/* Why this thread's latest failed call failed. Valid until its next call. */
GW_API const char *gw_last_error(void);

enum gw_log_level { GW_LOG_OFF = 0, GW_LOG_WARN = 1, GW_LOG_INFO = 2, GW_LOG_DEBUG = 3 };

/*
 * Gets a line of printable ASCII, from any thread, one call at a time. Nodes wait for it, so it
 * must not block, nor call gpuwire.
 */
typedef void gw_log_function(void *context, enum gw_log_level level, const char *line);

/*
 * Sends the process's log, up to a level, to a function, or to stderr if that is NULL. Once this
 * returns the previous function is called no more. Until the first call the log goes to stderr, at
 * the level in GPUWIRE_LOG (off, warn, info or debug); by default off.
 */
GW_API int gw_set_log(enum gw_log_level level, gw_log_function *function, void *context);

/* ---- Devices ---- */

enum gw_memory {
    GW_MEMORY_AUTO = 0,
    GW_MEMORY_HOST = 1,
    GW_MEMORY_CUDA = 2, /* NVIDIA */
    GW_MEMORY_ROCM = 3, /* AMD */
    GW_MEMORY_DCU = 4,  /* Hygon */
    GW_MEMORY_MLU = 5,  /* Cambricon */
};

struct gw_device {
    enum gw_memory kind;
    int index; /* as this process's runtime numbers it; 0 for the host */
};

/* A cudaStream_t, hipStream_t or CNqueue. A NULL handle is the default stream, not no stream. */
struct gw_stream {
    void *handle;
    struct gw_device device; /* GW_MEMORY_AUTO: the device of the (first) local region */
};

struct gw_device_info {
    size_t size;
    struct gw_device device;
    uint64_t total_bytes;
    char name[128];
    char pci_address[32]; /* empty for the host */
};

/* "host", "cuda", "rocm", "dcu" or "mlu"; NULL for a kind that this library does not have. */
GW_API const char *gw_memory_name(enum gw_memory kind);

/*
 * Counts the devices of a kind. This starts the vendor's runtime but opens no context. No runtime,
 * or no card, is a count of 0; a broken runtime is an error.
 */
GW_API int gw_device_count(enum gw_memory kind, int *count);
GW_API int gw_device_info(struct gw_device device, struct gw_device_info *info);

struct gw_device_usage {
    size_t size;
    uint64_t free_bytes;
    int utilisation; /* percent of the time that the device was busy; -1 if it does not say */
    int reserved;
};

/* What all processes together use of a device. This opens no context. */
GW_API int gw_device_usage(struct gw_device device, struct gw_device_usage *usage);

/*
 * Reads a kind's name, "cpu", "gpu", or one such as "cuda:1", in any case. NULL gives the first
 * accelerator, else the host.
 */
GW_API int gw_device_find(const char *text, struct gw_device *device);

/* For programs with no GPU runtime of their own. gw_alloc zeroes; gw_copy returns once done. */
GW_API int gw_alloc(struct gw_device device, uint64_t length, void **memory);
GW_API int gw_free(struct gw_device device, void *memory);
/* Each of the two pointers is on `device` or on the host. */
GW_API int gw_copy(struct gw_device device, void *to, const void *from, uint64_t length);

/* ---- Nodes ---- */

enum gw_transport {
    GW_TRANSPORT_AUTO = 0,
    GW_TRANSPORT_TCP = 1,
    GW_TRANSPORT_VERBS = 2,
    GW_TRANSPORT_LOCAL = 3,  /* the same host and user */
    GW_TRANSPORT_FABRIC = 4, /* libfabric, for EFA and Slingshot */
};

/* "auto", "tcp", "verbs", "local" or "fabric"; NULL for one that this library does not have. */
GW_API const char *gw_transport_name(enum gw_transport transport);

enum gw_node_flags {
    GW_NO_KERNEL = 1, /* launch no GPU kernel: a copy call a segment. So does GPUWIRE_KERNEL=off */
    GW_NO_LOCAL = 2,  /* treat a peer on this host like any other */
    /*
     * Every payload to or from this node is encrypted, whichever side connected. Only TCP can do
     * that, so the other transports are not used, and a peer that names one is refused.
     */
    GW_ENCRYPT = 4,
    /* TCP payloads go unencrypted, if the peer asks for that too. So does GPUWIRE_PLAINTEXT=1. */
    GW_PLAINTEXT = 8,
    GW_NO_VARIABLES = 16, /* no variable overrides this node's options */
};

/*
 * Each option has a variable, such as GPUWIRE_LANES, which overrides it; see gpuwire(1). None
 * overrides a key, nor lifts GW_NO_KERNEL, GW_NO_LOCAL or GW_ENCRYPT.
 */
struct gw_options {
    size_t size;
    /* The shared secret, of 16 to 1024 bytes. Default: GPUWIRE_KEY, else the key file. */
    const char *key;
    /* The one network interface for TCP, such as "eth1". Default: all that reach the peer. */
    const char *interface;
    /* The HOST or HOST:PORT that gw_address reports, for use behind NAT. */
    const char *advertise;
    /* The RDMA devices to use, such as "mlx5_0,mlx5_1:2". Default: every active port. */
    const char *rdma_devices;
    /* Most bytes of staging buffers, 4 MiB or more. Default: 128 MiB. */
    uint64_t staging_bytes;
    /* A named transport never falls back to another. */
    enum gw_transport transport;
    /* Most sockets a peer and link, and threads to drive them. Default: half the CPUs, 2 to 8. */
    int lanes;
    /*
     * How long a request that has no timeout of its own may go without progress, and the deadline
     * of a connect that has none. Default: 60 s.
     */
    int timeout_ms;
    /* Most requests running, or ended with their event unread. Default: 16384. */
    int max_requests;
    uint64_t flags;
    /* Each port's GID: an index, or a network such as "10.1.0.0/16". Default: the most routable. */
    const char *rdma_gid;
    int rdma_service_level; /* 0 to 15 */
    int rdma_traffic_class; /* 0 to 255: four times the DSCP, on RoCE v2 */
    /* A folder that containers of one host share, for the same-host path. Default: /dev/shm. */
    const char *socket_dir;
    int rdma_queue_pairs; /* of a rail, 1 to 8. Default: 2, or 4 from 400 Gb/s */
    /* InfiniBand's partition, such as 0x8001. Default: each port's first with full membership. */
    int rdma_pkey;
    /*
     * How NICs reach GPU memory: "data-direct", "dmabuf", "peer-memory", or "off" to stage it.
     * Default: "auto", the first that works, but staging for a NIC on another processor.
     */
    const char *rdma_gpudirect;
};

GW_API int gw_open(const struct gw_options *options, gw_node **node);

/* The node's timeout_ms, whether that came from its options, GPUWIRE_TIMEOUT or the default. */
GW_API int gw_node_timeout(gw_node *node, int *timeout_ms);

/*
 * A secret that is the same on every node with this node's key, and differs for each purpose. With
 * it a program can sign what it sends through others, such as an address. It admits no peer.
 */
GW_API int gw_node_secret(gw_node *node, const char *purpose, uint8_t secret[32]);

/*
 * Cancels every request, cuts every peer off and frees every handle of the node. Afterwards nothing
 * touches registered memory, but for a stopped peer on this host, which is waited for 3 s: to be
 * sure, deregister first. No other call on the node may be running. NULL is allowed.
 */
GW_API void gw_close(gw_node *node);

/*
 * Accepts peers at HOST:PORT, [IPV6]:PORT, HOST or :PORT. With no host it listens on every address,
 * with no port on GW_DEFAULT_PORT, and with port 0 on a free one. NULL gives neither. Once a node.
 * It closes a port that a publisher or subscriber of the node has opened by itself.
 */
GW_API int gw_listen(gw_node *node, const char *address);

/*
 * What peers pass to gw_connect; NULL before gw_listen. Valid until gw_close. For a node that
 * listens on every address, it has the IP address that other hosts are likeliest to reach.
 */
GW_API const char *gw_address(gw_node *node);

struct gw_rdma_info {
    size_t size;
    char device[64];
    char gid[48];
    char fabric[16]; /* "InfiniBand", "RoCE v1" or "RoCE v2" */
    int port;
    int gid_index;
    int mtu;
    int reserved;
};

/*
 * Describes the index-th RDMA port that a node could use. Past the last it gives -ENODEV; for index
 * 0, gw_last_error() then says why there is none.
 */
GW_API int gw_rdma_info(int index, struct gw_rdma_info *info);

/* ---- Regions ---- */

enum gw_access { GW_READ = 1, GW_WRITE = 2 };

enum gw_region_flags {
    GW_REGION_READ_ONLY = 1, /* never written; read-only host pages are found out unasked */
};

/* A word of host memory, such as a tensor's data pointer. It must outlive the region. */
struct gw_guard {
    const uint64_t *word;
    uint64_t value;
};

struct gw_region_options {
    size_t size;
    struct gw_device device; /* where the memory must be. Default: find out */
    uint64_t flags;
    /* The region goes stale once any of these words no longer holds its value. */
    const struct gw_guard *guards;
    size_t guard_count;
};

struct gw_region_info {
    size_t size;
    struct gw_device device; /* for a remote, as its owner numbers it */
    uint64_t length;
    uint64_t access; /* what peers may do: GW_READ, GW_WRITE, both or neither */
};

/*
 * Registers any host or device memory. It must stay allocated until it is deregistered. If device
 * memory is freed or remapped all the same, the region goes stale: transfers and lookups give
 * -ESTALE, and its name may be exposed again.
 */
GW_API int gw_register(gw_node *node, void *memory, uint64_t length,
                       const struct gw_region_options *options, gw_region **region);
GW_API int gw_region_info(gw_region *region, struct gw_region_info *info);

/*
 * How many of these bytes, from the first on, one region can hold. A region cannot cross from one
 * GPU allocation into the next, except between mappings of the virtual memory calls. Registering,
 * sharing and mapping cost once a region, so let neighbouring tensors share one.
 */
GW_API int gw_region_extent(const void *memory, uint64_t length, uint64_t *extent);

/* Lets peers look the region up by name. One name a region, and one region a name (-EEXIST). */
GW_API int gw_expose(gw_region *region, const char *name, unsigned access);

/* The same, but lookups wait until the work now queued on the stream is done. */
GW_API int gw_expose_after(gw_region *region, const char *name, unsigned access,
                           const struct gw_stream *stream);

/*
 * The same, but the name passes to this region in one step, so no lookup misses it. A region that
 * had it is withdrawn for good, and has yet to be deregistered. `stream` may be NULL.
 */
GW_API int gw_expose_replace(gw_region *region, const char *name, unsigned access,
                             const struct gw_stream *stream);

/*
 * Withdraws the region at once: its name is free, and peers' transfers fail with -ESTALE. Then
 * waits for this node's own requests on it, and for peers that reach it directly to let go. One
 * that has not within 3 s is cut off over verbs, and waited for on this host. On success nobody
 * reaches the memory, and the handle is freed. On -EBUSY it stays withdrawn and in use: call again.
 */
GW_API int gw_deregister(gw_region *region, int timeout_ms);

/*
 * Looks now for stale regions among those that peers reach directly, as the node does by itself
 * from time to time. Then waits for peers to let go of them, or gives -EBUSY.
 */
GW_API int gw_check_regions(gw_node *node, int timeout_ms);

/* ---- Peers ---- */

enum gw_connect_flags {
    GW_CONNECT_NONBLOCK = 1, /* return at once; GW_EVENT_CONNECTED or GW_EVENT_GONE follows */
    /*
     * Keep trying until the deadline while the name is unknown, or nobody listens or answers there,
     * or a proxy accepts and closes. The name is looked up again as it goes.
     */
    GW_CONNECT_RETRY = 2,
};

struct gw_connect_options {
    size_t size;
    unsigned flags;
    int timeout_ms;
};

struct gw_peer_info {
    size_t size;
    const char *address;         /* valid until the peer is freed, like the other strings */
    const char *reason;          /* why no faster transport is in use; "" if there is none */
    const char *error;           /* the cause behind a failed status; else "" */
    int status;                  /* 0 while connected, -EINPROGRESS before, the cause after */
    enum gw_transport transport; /* the best that the connection has */
    int lanes;
    int encrypted; /* 1 if every payload is encrypted */
};

/* Connects to HOST:PORT, [IPV6]:PORT or HOST. A wrong key gives -EACCES. */
GW_API int gw_connect(gw_node *node, const char *address, const struct gw_connect_options *options,
                      gw_peer **peer);
GW_API int gw_peer_info(gw_peer *peer, struct gw_peer_info *info);

/* A working pair of RDMA ports. */
struct gw_rail_info {
    size_t size;
    char device[64];
    char remote_device[64];
    int port;
    int remote_port;
    int up; /* 0 from a failure until the rail works again */
    int reserved;
    uint64_t bytes; /* that this node's own requests moved over it */
    uint64_t failures;
};

/* Describes the index-th rail of a connection. Past the last it gives -ENODEV. */
GW_API int gw_rail_info(gw_peer *peer, int index, struct gw_rail_info *info);

/*
 * Cuts the peer off and fails its requests. On success no byte moves through this connection any
 * more, so the ranges that it used, on both sides, can be reused. A stopped peer on this host that
 * has mapped our memory cannot be made to let go: that gives -EBUSY, so call again. The handle
 * stays valid.
 */
GW_API int gw_disconnect(gw_peer *peer, int timeout_ms);

/*
 * Disconnects, drops the peer's unread events other than GW_EVENT_DONE, and frees the handle. It
 * waits for the requests to end, but not for the peer. Call it for each peer that gw_connect or
 * GW_EVENT_CONNECTED gave you.
 */
GW_API void gw_peer_free(gw_peer *peer);

/* Finds a region that the peer has exposed; -ENOENT if it has none of that name. */
GW_API int gw_lookup(gw_peer *peer, const char *name, int timeout_ms, gw_remote **remote);
GW_API int gw_remote_info(gw_remote *remote, struct gw_region_info *info);

enum gw_lookup_flags {
    GW_LOOKUP_WAIT = 1, /* for a name that is missing or stale, until the peer exposes it */
};

/* Finds them all, or none. Up to 8,192 names take one round trip. */
GW_API int gw_lookup_many(gw_peer *peer, const char *const *names, size_t count, unsigned flags,
                          int timeout_ms, gw_remote **remotes);

struct gw_names {
    size_t count;
    const char *const *names; /* the peer's bytes, which need not be printable */
};

/* Lists what the peer has exposed, in order of registration. Free it before or after gw_close. */
GW_API int gw_peer_names(gw_peer *peer, int timeout_ms, const struct gw_names **names);
GW_API void gw_names_free(const struct gw_names *names);

/* Requests, lists and layouts that use the remote keep working. */
GW_API void gw_remote_free(gw_remote *remote);

/* ---- Transfers ---- */

/* Where destinations overlap, each byte comes from one of the segments, not saying which. */
struct gw_segment {
    uint64_t local_offset;
    uint64_t remote_offset;
    uint64_t length;
};

struct gw_dimension {
    uint64_t count;
    int64_t local_stride; /* in bytes; may be negative or 0 */
    int64_t remote_stride;
};

/*
 * A strided copy: a run of `length` bytes, repeated along each dimension. The offsets are those of
 * the run whose indices are all 0. The order of the dimensions does not matter.
 */
struct gw_block {
    gw_region *local;
    gw_remote *remote;
    uint64_t local_offset;
    uint64_t remote_offset;
    uint64_t length;
    unsigned flags; /* GW_VERIFY, for this block alone; else 0 */
    unsigned dimension_count;
    struct gw_dimension dimensions[GW_MAX_DIMENSIONS];
};

enum gw_transfer_flags {
    /*
     * Start once every earlier request to this peer has ended. If one of them fails, this one fails
     * with -ECANCELED, unless you had cancelled that one, or seen its result, before you posted.
     */
    GW_FENCE = 1,
    /* Report the end as GW_EVENT_DONE, even though you take the request's handle. */
    GW_REPORT = 2,
    /*
     * Read the bytes back from the destination's memory and check them against the source's, before
     * the notification goes. A difference gives -EBADMSG, and the cause names the range. So do
     * destinations that overlap with different bytes. The remote must be exposed for reading.
     */
    GW_VERIFY = 4,
};

/* Some layers of a layout, and how many pages move in them. Neither count is 0. */
struct gw_page_group {
    size_t layer_count;
    size_t page_count;
};

struct gw_transfer_options {
    size_t size;
    unsigned flags;
    int timeout_ms; /* a deadline, counted from the post. Default: see gw_options */
    uint64_t tag;   /* yours; comes back in gw_request_info */
    /* If not NULL, the peer gets these bytes as an event once all of this request's have moved. */
    const void *notification;
    size_t notification_length; /* may be 0 */
    /* Start only after the work now queued on this stream. */
    const struct gw_stream *after;
    /*
     * Work queued on this stream from now on waits until the request ends, well or badly, and at
     * most a second past its failure. Only so many streams of a GPU can wait at once (4 with CUDA's
     * defaults; fewer on some runtimes); one more gives -EAGAIN.
     */
    const struct gw_stream *before;
    size_t after_count; /* how many streams `after` points to. Default: 1 */
    /* For a layout: move the pages of these layers only. Default: all, from `first_layer` on. */
    size_t first_layer;
    size_t layer_count;
    /* For layers with pages of their own: the groups share out the layers and pages, in order. */
    const struct gw_page_group *groups;
    size_t group_count;
};

/*
 * Posting never blocks: a full queue gives -EAGAIN. A refused post moves nothing. Requests are
 * unordered unless fenced. With a NULL `request` the end is reported as GW_EVENT_DONE.
 *
 * Success means that the bytes are in the destination's memory. After any end, gpuwire no longer
 * touches the request's local memory. After a failure, each destination byte is the old one or the
 * source's. A failed put ends only once it has stopped: none of its bytes land on anything written
 * later, by this node, by another peer, or by the owner after it has heard from this node.
 */
GW_API int gw_put(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                  size_t count, const struct gw_transfer_options *options, gw_request **request);
GW_API int gw_get(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                  size_t count, const struct gw_transfer_options *options, gw_request **request);

/* One request over any regions of one peer, on any devices. It needs at least one block. */
GW_API int gw_put_blocks(const struct gw_block *blocks, size_t count,
                         const struct gw_transfer_options *options, gw_request **request);
GW_API int gw_get_blocks(const struct gw_block *blocks, size_t count,
                         const struct gw_transfer_options *options, gw_request **request);

/* A notification with no transfer. With `after`, it says "ready once my stream gets here". */
GW_API int gw_notify(gw_peer *peer, const void *bytes, size_t length,
                     const struct gw_transfer_options *options, gw_request **request);

/* Lists and layouts may be freed while requests made from them run. */
GW_API int gw_prepare_list(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                           size_t count, gw_list **list);
GW_API int gw_prepare_blocks(const struct gw_block *blocks, size_t count, gw_list **list);
GW_API int gw_put_list(gw_list *list, const struct gw_transfer_options *options,
                       gw_request **request);
GW_API int gw_get_list(gw_list *list, const struct gw_transfer_options *options,
                       gw_request **request);
GW_API void gw_list_free(gw_list *list);

/*
 * Pairs locals[i] with remotes[i], all of one peer; page n of a region starts at n * page_size. A
 * transfer then moves between local_pages[k] and remote_pages[k], for each k, in every pair.
 */
GW_API int gw_prepare_layout(gw_region *const *locals, gw_remote *const *remotes, size_t count,
                             uint64_t page_size, gw_layout **layout);

/* One tensor of a paged cache. Each page moves as `page` does, a number of strides further on. */
struct gw_layer {
    struct gw_block page; /* page 0 on both sides; its flags are 0 */
    uint64_t local_page_stride;
    uint64_t remote_page_stride;
};

/* A layout whose layers may differ, and whose two sides may: in offset, page size and order. */
GW_API int gw_prepare_layers(const struct gw_layer *layers, size_t count, gw_layout **layout);

GW_API int gw_put_pages(gw_layout *layout, const uint32_t *local_pages,
                        const uint32_t *remote_pages, size_t count,
                        const struct gw_transfer_options *options, gw_request **request);
GW_API int gw_get_pages(gw_layout *layout, const uint32_t *local_pages,
                        const uint32_t *remote_pages, size_t count,
                        const struct gw_transfer_options *options, gw_request **request);
GW_API void gw_layout_free(gw_layout *layout);

/* ---- Requests ---- */

enum gw_path { GW_PATH_DIRECT = 1, GW_PATH_STAGED = 2 };

struct gw_request_info {
    size_t size;
    uint64_t tag;
    uint64_t bytes;
    const char *reason; /* why no faster path was taken; "" if there is none */
    const char *error;  /* the cause behind a failed status; else "" */
    int status;         /* as from gw_wait */
    enum gw_transport transport;
    enum gw_path path;
    int reserved;
    uint64_t bytes_done; /* that are known to have arrived */
    uint64_t runs;       /* contiguous on both sides, once adjacent segments are merged */
    uint64_t queued_ns;  /* from the post until its first byte left; so far, while it waits */
    uint64_t moving_ns;  /* from then until its end, or until now */
};

/*
 * Gives the request's result: 0, or -ETIMEDOUT, -ECANCELED, -ESTALE for a region that is
 * deregistered or stale, -ECONNRESET for a lost peer, -EIO for a device or link fault. A get whose
 * bytes all arrived, and whose notification was not confirmed, gives -ENOMSG. While the request
 * still runs after timeout_ms (0 just looks), it gives -EINPROGRESS.
 */
GW_API int gw_wait(gw_request *request, int timeout_ms);

/*
 * Gives 0 and the index of a request that has ended, whatever its result, or -EINPROGRESS. NULL
 * entries are passed over. All must belong to one node.
 */
GW_API int gw_wait_any(gw_request *const *requests, size_t count, int timeout_ms, size_t *index);

/* Asks the request to end soon, with -ECANCELED unless it has ended. Wait for it as usual. */
GW_API void gw_cancel(gw_request *request);

/* The strings are valid until the request is freed. */
GW_API int gw_request_info(gw_request *request, struct gw_request_info *info);

/*
 * A request that still runs goes on. Its end, like a failure that you have not seen, is reported as
 * GW_EVENT_DONE.
 */
GW_API void gw_request_free(gw_request *request);

/* Totals since gw_open, of this node's own requests and rails. They only grow. */
struct gw_counters {
    size_t size;
    uint64_t requests;  /* transfers that have ended */
    uint64_t errors;    /* those of them that failed */
    uint64_t bytes;     /* of those that succeeded */
    uint64_t retries;   /* slices sent again, because the rail or lane that had them failed */
    uint64_t failovers; /* rails that failed, and silent TCP links; under the direct path */
};

/* Counts for one transport and path. GW_TRANSPORT_AUTO, or a path of 0, sums over them all. */
GW_API int gw_counters(gw_node *node, enum gw_transport transport, enum gw_path path,
                       struct gw_counters *counters);

/* ---- Events ---- */

/* Pass over types that you do not know. */
enum gw_event_type {
    GW_EVENT_CONNECTED = 1,    /* a peer came in, or a non-blocking connect succeeded */
    GW_EVENT_GONE = 2,         /* the last event from a peer; it reaches no memory any more */
    GW_EVENT_NOTIFICATION = 3, /* `data` and `length` hold the peer's bytes */
    GW_EVENT_DONE = 4,         /* a request ended; `request` describes it */
};

struct gw_event {
    enum gw_event_type type;
    int status;        /* for GONE and DONE */
    const char *error; /* the cause behind a failed status; else "" */
    gw_peer *peer;     /* NULL for DONE */
    const void *data;
    size_t length;
    const struct gw_request_info *request;
};

/*
 * Takes the oldest event, or gives -EAGAIN after timeout_ms. An owner need not read events: once 16
 * peers have come and gone unseen, those of more are dropped, unless they left notifications.
 */
GW_API int gw_next_event(gw_node *node, int timeout_ms, const struct gw_event **event);

/* Every event taken must be freed, before or after gw_close. */
GW_API void gw_event_free(const struct gw_event *event);

/* A descriptor that polls readable while events wait. Do not read or close it. */
GW_API int gw_event_fd(gw_node *node, int *fd);

/* ---- Jobs of srun and mpirun ---- */

#define GW_MAX_RANKS 16384 /* past it a call gives -E2BIG */

typedef struct gw_job gw_job; /* the addresses of a launcher's ranks */

struct gw_rank_info {
    size_t size;
    const char *launcher; /* "slurm", "openmpi", "hydra", "pmi", "torchrun" or "environment" */
    int rank;
    int ranks;
    int local_rank; /* among those of this host; the rank itself if the launcher does not say */
    int reserved;
};

/* Reads this process's place from the environment; -ENOENT if no launcher started it. */
GW_API int gw_rank_info(struct gw_rank_info *info);

enum gw_job_flags {
    GW_JOIN_PARTIAL = 1, /* at the deadline, go on without the missing ranks; rank 0 decides */
};

struct gw_job_options {
    size_t size;
    const char *root;   /* rank 0's HOST or HOST:PORT. Default: as the launcher says */
    const char *folder; /* one that all ranks share, where rank 0 leaves its address instead */
    int timeout_ms;     /* Default: 60 s */
    unsigned flags;
    const char *key; /* as in gw_options: give it here too if you gave it there */
    /* Listen only on TCP ports of this range, the same on every rank. Default: any. */
    int first_port;
    int last_port;
    /* This process's place, where no launcher gives it. `root` must then be HOST:PORT. */
    int rank;
    int ranks;
};

/*
 * Every rank calls this, once for each of its nodes and in the same order. It makes the node listen
 * unless it does, and returns with every rank's address. At the earliest deadline of any rank it
 * gives -ETIMEDOUT, and the cause names the missing ranks. The ranks meet on connections of their
 * own, so the node gets no peers and no events from it.
 */
GW_API int gw_join(gw_node *node, const struct gw_job_options *options, gw_job **job);

/* Where this process reaches a rank; NULL if it is missing. Valid until the job is freed. */
GW_API const char *gw_rank_address(gw_job *job, int rank);

/* As gw_connect. A missing rank gives -ENOENT. */
GW_API int gw_connect_rank(gw_job *job, int rank, const struct gw_connect_options *options,
                           gw_peer **peer);

/* Call it before gw_close. Connections to ranks stay. */
GW_API void gw_job_free(gw_job *job);

/* ---- Weight sync ---- */

/* Past these a call gives -E2BIG. */
#define GW_MAX_TENSORS 4194304  /* in a call, and of all a publisher's ranks */
#define GW_MAX_AXES 16          /* of a tensor */
#define GW_MAX_TENSOR_NAME 4096 /* bytes in a tensor's name, or its type's */

typedef struct gw_publisher gw_publisher;   /* one trainer rank's source of versions */
typedef struct gw_subscriber gw_subscriber; /* a worker's connection to a publisher */

/* A tensor, or a shard of one, in any memory. The arrays have an entry an axis. */
struct gw_tensor {
    const char *name;
    const char *dtype; /* as NumPy names it, such as "bfloat16" */
    size_t itemsize;
    void *data; /* the element whose indices are all 0 */
    size_t axis_count;
    const uint64_t *shape;
    const int64_t *strides;      /* in bytes. NULL: row-major */
    const uint64_t *offsets;     /* of a shard, within the whole tensor. NULL: it is the whole */
    const uint64_t *whole_shape; /* with `offsets`. A pull may leave it NULL */
};

enum gw_publisher_flags {
    GW_SNAPSHOT_ON_HOST = 1, /* keep the snapshot and the deltas out of the GPU's memory */
};

struct gw_publisher_options {
    size_t size;
    gw_job *job; /* each of its ranks publishes shards, and workers subscribe at rank 0 */
    /* "bfloat16", "float16" or "float32": cast floats of 16 bits and more. Default: cast none. */
    const char *dtype;
    uint64_t flags;
};

/* Workers subscribe to it by name. With a job, every rank calls this. */
GW_API int gw_publisher_open(gw_node *node, const char *name,
                             const struct gw_publisher_options *options, gw_publisher **publisher);

/* Pulls that need it fail, or go on with its successor. */
GW_API void gw_publisher_close(gw_publisher *publisher);

enum gw_publish_flags {
    GW_PUBLISH_WAIT = 1, /* return only once the tensors have been read */
};

struct gw_publish_options {
    size_t size;
    /* The streams that write the tensors. Default: none, so their work must be done. */
    const struct gw_stream *after;
    size_t after_count; /* Default: 1 */
    uint64_t flags;
};

/*
 * Takes a snapshot as the next version: 1, 2, 3... With one stream, and every tensor on its CUDA
 * device, it only queues a kernel there. Otherwise it returns once the tensors have been read. It
 * first waits for the version before. A node that does not listen yet listens on GW_DEFAULT_PORT.
 * After a failure a job's ranks would number their versions differently, so all later calls fail.
 */
GW_API int gw_publish(gw_publisher *publisher, const struct gw_tensor *tensors, size_t count,
                      const struct gw_publish_options *options, uint64_t *version);

/* Where a row-major tensor starts, in one of the files. */
struct gw_file_place {
    size_t file;
    uint64_t offset;
};

/*
 * The same with no snapshot or cast: workers read the files themselves, and `data` and `strides`
 * are not used. Once a file has been changed, pulls fail. Files on tmpfs, where a change may leave
 * no trace, are copied. The descriptors stay the caller's.
 */
GW_API int gw_publish_files(gw_publisher *publisher, const int *fds, size_t file_count,
                            const struct gw_tensor *tensors, const struct gw_file_place *places,
                            size_t count, uint64_t *version);

/*
 * Waits until `workers` subscribers have pulled the version or a later one, or gives -EINPROGRESS.
 * Version 0 is this rank's latest. With 0 workers it waits for all that are connected, and for one
 * at least.
 */
GW_API int gw_publisher_wait(gw_publisher *publisher, uint64_t version, size_t workers,
                             int timeout_ms);

struct gw_worker_info {
    const char *address;
    uint64_t version; /* 0 if it holds none */
    int percent;      /* of the pass over its tensors that is under way; -1 if it is not pulling */
    int reserved;
};

struct gw_workers {
    size_t count;
    const struct gw_worker_info *workers;
};

/* Lists the subscribers that are connected. Only on rank 0. */
GW_API int gw_publisher_workers(gw_publisher *publisher, const struct gw_workers **workers);
GW_API void gw_workers_free(const struct gw_workers *workers);

enum gw_subscribe_flags {
    GW_NO_RELAY = 1, /* read only from the trainer, and serve no other worker */
};

struct gw_subscribe_options {
    size_t size;
    uint64_t flags;
    /* Most bytes of the buffer that weights come through, 1 MiB or more. Default: 512 MiB. */
    uint64_t buffer_bytes;
};

/*
 * Returns at once. It connects in the background, and again whenever the publisher has gone. To
 * relay, a node that does not listen yet listens on a free port.
 */
GW_API int gw_subscribe(gw_node *node, const char *address, const char *name,
                        const struct gw_subscribe_options *options, gw_subscriber **subscriber);
GW_API void gw_subscriber_close(gw_subscriber *subscriber);

enum gw_pull_flags {
    GW_PULL_NO_WAIT = 1, /* give -EINPROGRESS, unless there is a version to pull now */
};

struct gw_pull_options {
    size_t size;
    const struct gw_stream *after; /* the streams that use the tensors; their work is waited for */
    size_t after_count;            /* Default: 1 */
    unsigned flags;
    /* A deadline. Default: none, but the node's timeout limits a stall or a publisher's absence. */
    int timeout_ms;
    uint64_t version; /* this one or a later one, even if the tensors hold it already */
};

struct gw_update {
    size_t size;
    uint64_t version;
    uint64_t bytes;         /* of tensors, deltas and their indices that were fetched */
    uint64_t relayed_bytes; /* those of them that came from other workers */
};

/*
 * Waits for a version that the tensors lack, and returns once they hold exactly that one. After a
 * failure they are either untouched, or the subscriber holds no version. A deadline gives
 * -EINPROGRESS in the first case and -ETIMEDOUT in the second. One at a time (-EBUSY).
 */
GW_API int gw_pull(gw_subscriber *subscriber, const struct gw_tensor *tensors, size_t count,
                   const struct gw_pull_options *options, struct gw_update *update);

struct gw_tensors {
    size_t count;
    const struct gw_tensor *tensors; /* whole, with no data, sorted by name */
};

/* Lists what the publisher has. It waits for a version as a pull does, and counts as one. */
GW_API int gw_published_tensors(gw_subscriber *subscriber, int timeout_ms,
                                const struct gw_tensors **tensors);
GW_API void gw_tensors_free(const struct gw_tensors *tensors);

/* Makes a gw_pull that another thread is in end soon, with -ECANCELED. */
GW_API void gw_pull_cancel(gw_subscriber *subscriber);

struct gw_subscriber_info {
    size_t size;
    uint64_t version; /* that the latest pull left in the tensors; 0 for none */
    uint64_t latest;  /* that the publisher has; 0 for none, or while it is out of reach */
    int outdated; /* 1 if that is not the one held. A restarted trainer's numbers may be equal */
    int reserved;
};

GW_API int gw_subscriber_info(gw_subscriber *subscriber, struct gw_subscriber_info *info);

#ifdef __cplusplus
}
#endif

#endif
