#include "driver_double.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GPUS = 2, HANDLES = 100, STREAMS = 256, BLOCKS = 256, WORK = 1 << 17, PAGE = 4096 };
enum { FIRST_BLOCKING = 40 };
enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906
};

/* A copy, a fill, or neither; it runs after two other pieces of work. Number 0 has run. */
typedef struct work {
    int after[2];
    bool done, the_tests;
    cu_graph graph;
    cu_address to, from;
    size_t bytes, width;
    uint32_t pattern;
} work;

struct CUctx_st {
    int gpu;
    bool made;
};

typedef struct stream {
    int gpu, tail;
    bool blocking, unjoined;
    cu_graph graph;
} stream;

struct CUevent_st {
    cu_context context;
    unsigned flags;
    int work;
    stream *captured_on;
};

struct CUuserObject_st {
    void *data;
    void (*destroy)(void *);
    cu_user_object next;
};

struct CUgraph_st {
    stream *origin;
    bool spoiled;
    cu_user_object objects;
};

typedef struct block {
    char *address, *bytes; /* differ for device memory */
    size_t size;
    int gpu;
    DLDeviceType type;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ran = PTHREAD_COND_INITIALIZER;
static struct CUctx_st contexts[GPUS] = {{.gpu = 0}, {.gpu = 1}};
static stream streams[STREAMS], legacy[GPUS] = {{.gpu = 0}, {.gpu = 1}};
static block blocks[BLOCKS];
static work works[WORK] = {{.done = true}};
static int stream_count = HANDLES, work_count = 1, live;
static size_t capacity = 1 << 30, allocated;
static cu_graph capturing;

static _Thread_local struct {
    cu_context stack[8];
    int depth;
    cu_enum mode;
    stream *own[GPUS];
    char log[1 << 14], doomed[40];
    size_t logged;
    int countdown, times;
    cu_result result;
    bool reached;
} self;

/* ---- Recording and failing calls ---- */

static void note(const char *text) {
    if (self.logged + strlen(text) < sizeof self.log)
        self.logged += (size_t)sprintf(self.log + self.logged, "%s", text);
}

static cu_result record(const char *name) {
    pthread_mutex_lock(&lock);
    if (self.logged) note("\n");
    note(name);
    if (!self.times || (*self.doomed && strcmp(self.doomed, name)) || --self.countdown > 0)
        return 0;
    self.times--;
    self.reached = true;
    return self.result;
}

static void unlock(cu_result *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

#define LOCKED(value) __attribute__((cleanup(unlock), unused)) cu_result injected = (value)
#define CONTROL LOCKED((cu_result)pthread_mutex_lock(&lock))
#define UNDOING LOCKED(record(__func__))
#define CALL                                                                                       \
    UNDOING;                                                                                       \
    if (injected) return injected
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const cu_result tried = (call);                                                            \
        if (tried) return tried;                                                                   \
    } while (0)

const char *double_take_log(void) {
    self.log[self.logged] = 0;
    self.logged = 0;
    return self.log;
}

void double_fail(const char *name, int n, int times, cu_result result) {
    snprintf(self.doomed, sizeof self.doomed, "%s", name ? name : "");
    self.countdown = n;
    self.times = times;
    self.result = result;
    self.reached = false;
}

bool double_failed(void) {
    self.times = 0;
    return self.reached;
}

/* ---- Contexts ---- */

static cu_context current(void) { return self.depth ? self.stack[self.depth - 1] : NULL; }

cu_result cuInit(unsigned flags) {
    CALL;
    return flags ? INVALID_VALUE : 0;
}

cu_result cuGetErrorName(cu_result result, const char **out) {
    *out = result == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
           : result == NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
           : result == 999         ? "CUDA_ERROR_UNKNOWN"
                                   : NULL;
    return *out ? 0 : INVALID_VALUE;
}

cu_result cuGetErrorString(cu_result result, const char **out) {
    *out = result == 999 ? "unknown error" : NULL;
    return *out ? 0 : INVALID_VALUE;
}

cu_result cuDeviceGetCount(int *out) {
    CALL;
    *out = GPUS;
    return 0;
}

cu_result cuDeviceGet(int *out, int ordinal) {
    CALL;
    *out = ordinal;
    return ordinal >= 0 && ordinal < GPUS ? 0 : INVALID_DEVICE;
}

/* Only load_inline asks, for the compute capability, which is 9.0. */
cu_result cuDeviceGetAttribute(int *out, cu_enum attribute, int gpu) {
    CALL;
    *out = attribute == 75 ? 9 : 0;
    return gpu >= GPUS ? INVALID_DEVICE : attribute == 75 || attribute == 76 ? 0 : INVALID_VALUE;
}

cu_result cuDevicePrimaryCtxRetain(cu_context *out, int gpu) {
    CALL;
    *out = &contexts[gpu];
    contexts[gpu].made = true;
    return 0;
}

bool double_has_context(int gpu) {
    CONTROL;
    return contexts[gpu].made;
}

cu_result cuCtxGetCurrent(cu_context *out) {
    CALL;
    *out = current();
    return 0;
}

cu_result cuCtxPushCurrent_v2(cu_context context) {
    CALL;
    self.stack[self.depth++] = context;
    return 0;
}

cu_result cuCtxPopCurrent_v2(cu_context *out) {
    UNDOING;
    if (!self.depth) abort();
    *out = self.stack[--self.depth];
    return injected;
}

cu_result cuThreadExchangeStreamCaptureMode(cu_enum *mode) {
    UNDOING;
    if (injected && *mode) return injected;
    const cu_enum earlier = self.mode;
    self.mode = *mode;
    *mode = earlier;
    return injected;
}

bool double_thread_is(int depth) { return self.depth == depth && !self.mode; }

static cu_result spoil(cu_result result) {
    capturing->spoiled = true;
    return result;
}

static cu_result potentially_unsafe(void) {
    return capturing && self.mode != 2 ? spoil(CAPTURE_UNSUPPORTED) : 0;
}

/* ---- Work ---- */

static block *block_at(cu_address address) {
    for (block *each = blocks; each < blocks + BLOCKS; each++)
        if (address - (uintptr_t)each->address < each->size) return each;
    return NULL;
}

/* Work on memory that has been freed faults, as it would on a GPU. */
static char *bytes_at(cu_address address, size_t size) {
    const block *found = block_at(address);
    if (!found) return (char *)(uintptr_t)address;
    const size_t offset = address - (uintptr_t)found->address;
    if (offset + size > found->size) abort();
    return found->bytes + offset;
}

static void execute(const work *piece) {
    char *to = bytes_at(piece->to, piece->bytes);
    const char *from = piece->width ? NULL : bytes_at(piece->from, piece->bytes);
    /* Front to back, so that a copy between overlapping ranges goes wrong. */
    for (size_t i = 0; i < piece->bytes; i++)
        to[i] = from ? from[i] : (char)(piece->pattern >> 8 * (i % piece->width));
}

static void run(int number) {
    work *piece = &works[number];
    if (piece->done) return;
    run(piece->after[0]);
    run(piece->after[1]);
    execute(piece);
    piece->done = true;
    pthread_cond_broadcast(&ran);
}

static void run_everything(void) {
    for (int number = 1; number < work_count; number++) run(number);
}

void double_finish(void) {
    CONTROL;
    run_everything();
}

static void append(stream *queue, work piece, int after) {
    if (work_count == WORK) abort();
    piece.after[0] = queue->tail;
    piece.after[1] = after;
    piece.graph = queue->graph;
    piece.done = queue->graph != NULL;
    works[work_count] = piece;
    if (!queue->graph) queue->tail = work_count;
    queue->unjoined = queue->graph && queue != queue->graph->origin;
    work_count++;
}

/* ---- Streams and events ---- */

static void follow(stream *queue, const stream *other) {
    if (!works[other->tail].done) append(queue, (work){0}, other->tail);
}

/* The legacy stream and the blocking ones, per-thread ones among them, wait for each other. */
static void follow_implicitly(stream *queue) {
    if (queue->blocking && !queue->graph) follow(queue, &legacy[queue->gpu]);
    for (int i = 0; queue == &legacy[queue->gpu] && i < stream_count; i++)
        if (streams[i].blocking && streams[i].gpu == queue->gpu) follow(queue, &streams[i]);
}

static bool would_follow_a_capture(const stream *queue) {
    for (int i = 0; queue == &legacy[queue->gpu] && i < stream_count; i++)
        if (streams[i].blocking && streams[i].gpu == queue->gpu && streams[i].graph) return true;
    return false;
}

static stream *numbered(uintptr_t number) {
    streams[number].blocking = number >= FIRST_BLOCKING && number < HANDLES / 2;
    return &streams[number];
}

static cu_result find_stream(cu_stream handle, stream **out) {
    const uintptr_t number = (uintptr_t)handle;
    if (number >= HANDLES) return INVALID_HANDLE;
    if (number <= 2 && !current()) return INVALID_CONTEXT;
    const int gpu = number <= 2 ? current()->gpu : number >= HANDLES / 2;
    if (number == 2 && !self.own[gpu]) {
        self.own[gpu] = &streams[stream_count++];
        self.own[gpu]->blocking = true;
    }
    *out = number > 2 ? numbered(number) : number == 2 ? self.own[gpu] : &legacy[gpu];
    (*out)->gpu = gpu;
    char name[32];
    sprintf(name,
            number > 2    ? " %d"
            : number == 2 ? " thread:%d"
                          : " legacy:%d",
            number > 2 ? (int)number : gpu);
    note(name);
    return 0;
}

static cu_result open_stream(cu_stream handle, stream **out) {
    TRY(find_stream(handle, out));
    if ((*out)->graph && (*out)->graph->spoiled) return CAPTURE_INVALIDATED;
    if (would_follow_a_capture(*out)) return spoil(CAPTURE_IMPLICIT);
    follow_implicitly(*out);
    return 0;
}

cu_result cuStreamGetCtx(cu_stream handle, cu_context *out) {
    CALL;
    stream *queue;
    TRY(find_stream(handle, &queue));
    *out = &contexts[queue->gpu];
    return 0;
}

cu_result cuStreamGetCaptureInfo_v2(cu_stream handle, cu_enum *status, uint64_t *id,
                                    cu_graph *graph, const cu_graph_node **nodes, size_t *count) {
    CALL;
    stream *queue;
    TRY(find_stream(handle, &queue));
    if (would_follow_a_capture(queue)) return CAPTURE_IMPLICIT;
    *status = !queue->graph ? 0 : queue->graph->spoiled ? 2 : 1;
    if (graph) *graph = *status == 1 ? queue->graph : (cu_graph)8; /* valid only while active */
    return id || nodes || count ? INVALID_VALUE : 0;
}

cu_result cuStreamSynchronize(cu_stream handle) {
    CALL;
    stream *queue;
    TRY(open_stream(handle, &queue));
    if (queue->graph) return spoil(CAPTURE_UNSUPPORTED);
    TRY(potentially_unsafe());
    run(queue->tail);
    return 0;
}

cu_result cuEventCreate(cu_event *out, unsigned flags) {
    CALL;
    if (!current()) return INVALID_CONTEXT;
    *out = calloc(1, sizeof **out);
    **out = (struct CUevent_st){.context = current(), .flags = flags};
    live++;
    return 0;
}

cu_result cuEventRecord(cu_event event, cu_stream handle) {
    CALL;
    stream *queue;
    TRY(open_stream(handle, &queue));
    if (event->context->gpu != queue->gpu) return INVALID_HANDLE;
    event->work = queue->tail;
    event->captured_on = queue->graph ? queue : NULL;
    return 0;
}

cu_result cuStreamWaitEvent(cu_stream handle, cu_event event, unsigned flags) {
    CALL;
    stream *queue;
    TRY(open_stream(handle, &queue));
    if (flags) return INVALID_VALUE;
    if (!event->captured_on && queue->graph) return spoil(CAPTURE_ISOLATION);
    if (event->captured_on && queue == &legacy[queue->gpu]) return spoil(CAPTURE_IMPLICIT);
    if (event->captured_on) {
        queue->graph = event->captured_on->graph;
        if (queue == queue->graph->origin) event->captured_on->unjoined = false;
    } else {
        append(queue, (work){0}, event->work);
    }
    return 0;
}

/* Does not hurry the work along, so that a test decides when it has run. */
cu_result cuEventSynchronize(cu_event event) {
    CALL;
    TRY(potentially_unsafe());
    if (event->captured_on || !(event->flags & 1)) abort(); /* illegal, or a spinning thread */
    while (!works[event->work].done) pthread_cond_wait(&ran, &lock);
    return 0;
}

cu_result cuEventDestroy_v2(cu_event event) {
    UNDOING;
    free(event);
    live--;
    return injected;
}

/* ---- Memory ---- */

static cu_result allocate(DLDeviceType type, size_t size, char **out) {
    if (!current()) return INVALID_CONTEXT;
    TRY(potentially_unsafe());
    if (!size) return INVALID_VALUE;
    if (size > capacity - allocated) return OUT_OF_MEMORY;
    block *slot = blocks;
    while (slot->size)
        if (++slot == blocks + BLOCKS) return OUT_OF_MEMORY;
    char *bytes = mmap(NULL, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    char *address =
        type == kDLCUDA ? mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) : bytes;
    const size_t skew = type == kDLCUDAHost ? 16 : 256; /* no more alignment than is promised */
    *slot = (block){address + skew, bytes + skew, size, current()->gpu, type};
    memset(slot->bytes, 0xAB, size);
    allocated += size;
    live++;
    *out = slot->address;
    return 0;
}

static bool touches(const work *piece, const block *memory) {
    return piece->bytes && (block_at(piece->to) == memory || block_at(piece->from) == memory);
}

static cu_result release(cu_address address, bool pinned) {
    block *found = block_at(address);
    if (!current() || !found || (uintptr_t)found->address != address ||
        pinned != (found->type == kDLCUDAHost) || potentially_unsafe())
        abort(); /* nobody would see the result */
    for (work *piece = works; piece < works + work_count; piece++) {
        if (piece->done || !touches(piece, found)) continue;
        if (!piece->the_tests) abort();
        *piece = (work){.after = {piece->after[0], piece->after[1]}};
    }
    munmap(found->bytes - (uintptr_t)found->bytes % PAGE, found->size + PAGE);
    if (found->type == kDLCUDA) munmap(found->address - address % PAGE, found->size + PAGE);
    allocated -= found->size;
    live--;
    *found = (block){0};
    return 0;
}

static cu_result allocate_address(DLDeviceType type, size_t size, cu_address *out) {
    char *address;
    TRY(allocate(type, size, &address));
    *out = (uintptr_t)address;
    return 0;
}

cu_result cuMemAlloc_v2(cu_address *out, size_t size) {
    CALL;
    return allocate_address(kDLCUDA, size, out);
}

cu_result cuMemAllocManaged(cu_address *out, size_t size, unsigned flags) {
    CALL;
    return flags == 1 ? allocate_address(kDLCUDAManaged, size, out) : INVALID_VALUE;
}

cu_result cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    CALL;
    return flags == 1 ? allocate(kDLCUDAHost, size, (char **)out) : INVALID_VALUE;
}

cu_result cuMemFree_v2(cu_address address) {
    UNDOING;
    return release(address, false) | injected;
}

cu_result cuMemFreeHost(void *address) {
    UNDOING;
    return release((uintptr_t)address, true) | injected;
}

cu_result cuPointerGetAttributes(unsigned count, cu_enum *asked, void **out, cu_address address) {
    CALL;
    const block *found = block_at(address);
    for (unsigned i = 0; i < count; i++) switch (asked[i]) {
        case 2: *(unsigned *)out[i] = !found ? 0 : found->type == kDLCUDAHost ? 1 : 2; break;
        case 8: *(unsigned *)out[i] = found && found->type == kDLCUDAManaged; break;
        case 9: *(int *)out[i] = found ? found->gpu : -2; break;
        default: return INVALID_VALUE;
        }
    return 0;
}

static cu_result submit(cu_stream handle, work piece) {
    stream *queue;
    TRY(open_stream(handle, &queue));
    if (!current()) return INVALID_CONTEXT;
    if (piece.width && piece.to % piece.width) return INVALID_VALUE;
    append(queue, piece, 0);
    return 0;
}

cu_result cuMemcpyAsync(cu_address to, cu_address from, size_t bytes, cu_stream handle) {
    CALL;
    return submit(handle, (work){.to = to, .from = from, .bytes = bytes});
}

cu_result cuMemcpyPeerAsync(cu_address to, cu_context to_context, cu_address from,
                            cu_context from_context, size_t bytes, cu_stream handle) {
    CALL;
    if (block_at(to)->gpu != to_context->gpu || block_at(from)->gpu != from_context->gpu)
        return INVALID_VALUE;
    return submit(handle, (work){.to = to, .from = from, .bytes = bytes});
}

#define MEMSET(name, type)                                                                         \
    cu_result name(cu_address to, type value, size_t count, cu_stream handle) {                    \
        CALL;                                                                                      \
        const work fill = {                                                                        \
            .to = to, .bytes = count * sizeof value, .width = sizeof value, .pattern = value};     \
        return submit(handle, fill);                                                               \
    }
MEMSET(cuMemsetD8Async, unsigned char)
MEMSET(cuMemsetD16Async, unsigned short)
MEMSET(cuMemsetD32Async, unsigned)

cu_result double_write(cu_address to, uint32_t value, size_t count, cu_stream handle) {
    CONTROL;
    return submit(
        handle,
        (work){.the_tests = true, .to = to, .bytes = 4 * count, .width = 4, .pattern = value});
}

int double_live(void) {
    CONTROL;
    return live;
}

void double_set_capacity(size_t bytes) {
    CONTROL;
    capacity = bytes;
}

/* ---- Graphs ---- */

cu_result cuUserObjectCreate(cu_user_object *out, void *data, void (*destroy)(void *),
                             unsigned count, unsigned flags) {
    CALL;
    if (count != 1 || flags != 1) return INVALID_VALUE;
    *out = malloc(sizeof **out);
    **out = (struct CUuserObject_st){data, destroy, NULL};
    live++;
    return 0;
}

/* With the lock held, so that a destructor that calls the driver, which is forbidden, hangs. */
static void destroy_object(cu_user_object object) {
    object->destroy(object->data);
    free(object);
    live--;
}

cu_result cuUserObjectRelease(cu_user_object object, unsigned count) {
    UNDOING;
    if (count == 1) destroy_object(object);
    return injected;
}

cu_result cuGraphRetainUserObject(cu_graph graph, cu_user_object object, unsigned count,
                                  unsigned flags) {
    CALL;
    if (count != 1 || flags != 1) return INVALID_VALUE;
    object->next = graph->objects;
    graph->objects = object;
    return 0;
}

cu_graph double_begin_capture(cu_stream handle) {
    CONTROL;
    capturing = calloc(1, sizeof *capturing);
    capturing->origin = numbered((uintptr_t)handle);
    return capturing->origin->graph = capturing;
}

cu_result double_end_capture(cu_stream handle) {
    CONTROL;
    cu_result result = streams[(uintptr_t)handle].graph->spoiled ? CAPTURE_INVALIDATED : 0;
    for (stream *each = streams; each < streams + STREAMS; each++) {
        if (each->graph && each->unjoined && !result) result = CAPTURE_UNJOINED;
        each->graph = NULL;
    }
    capturing = NULL;
    return result;
}

void double_replay(cu_graph graph) {
    CONTROL;
    run_everything();
    for (int number = 1; number < work_count; number++)
        if (works[number].graph == graph) execute(&works[number]);
}

void double_destroy_graph(cu_graph graph) {
    CONTROL;
    for (int number = 1; number < work_count; number++)
        if (works[number].graph == graph) works[number].graph = NULL;
    for (cu_user_object object = graph->objects, next; object; object = next) {
        next = object->next;
        destroy_object(object);
    }
    free(graph);
}
