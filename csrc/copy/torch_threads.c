#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* dl_iterate_phdr */
#endif
#include "copy/torch_threads.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "copy/clock.h"

enum {
    FORKED_WITHOUT_EXEC = 0x40, /* among Linux's flags for a process */
    SOFT_PAUSE = 1,             /* omp_pause_soft */
    /* A look at the team takes two system calls. It is good for this long, */
    TRUSTED_NS = 200000,
    TRUSTED_IN_USE_NS = 5000000 /* or for this long while jobs keep the team busy */
};

/* Only the process's first thread uses this. OpenMP gives each thread that asks a team of its own,
   and a second team would make the first slower for good. */
static struct {
    /* From torch's stable C interface, where 0 is success, and from its OpenMP runtime. */
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                            void (*body)(int64_t begin, int64_t end, void *context), void *context);
    int32_t (*get_num_threads)(uint32_t *count);
    int (*pause)(int kind);

    unsigned long long libraries; /* how many had ever been loaded at the last search */
    bool watching;
    clockid_t clock;   /* the CPU time of one of the team */
    int64_t last_seen; /* when that one was last seen running */
    int64_t last_used; /* when it was last seen, or a job on the team ended */
} torch;

static _Thread_local enum { UNKNOWN, FORBIDDEN, SEARCHING, FOUND } state;

/* The child of a fork has its parent's record of a team but not the threads, and would wait for
   them for ever. The fork may have come before ndport was loaded, so only the system knows. */
static bool surely_not_forked(void) {
    char text[512] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return false;
    const size_t length = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    const char *after_name = memrchr(text, ')', length);
    unsigned flags = 0;
    if (after_name) sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags);
    return flags && !(flags & FORKED_WITHOUT_EXEC); /* a sandbox may report no flags at all */
}

static int count_libraries(struct dl_phdr_info *info, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

static void search(void) {
    const unsigned long long before = torch.libraries;
    dl_iterate_phdr(count_libraries, &torch.libraries);
    if (torch.libraries == before) return;
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        *(void **)&torch.parallel_for = dlsym(library, "torch_parallel_for");
        *(void **)&torch.get_num_threads = dlsym(library, "torch_get_num_threads");
        *(void **)&torch.pause = dlsym(library, "omp_pause_resource_all");
        state = torch.parallel_for && torch.get_num_threads && torch.pause ? FOUND : FORBIDDEN;
    }
    dlerror(); /* the next caller must not find this search's message */
}

static void note_clock(int64_t begin, int64_t end, void *clocks) {
    if (begin >= 0 && begin < 2 && end == begin + 1)
        pthread_getcpuclockid(pthread_self(), (clockid_t *)clocks + begin);
}

/* The proof that torch does as is assumed here: of two seats, it gives the first to the caller and
   the second to another thread. It does not inside a parallel region, so this may pass later. */
static bool watch_a_thread(void) {
    clockid_t own, clocks[2];
    if (pthread_getcpuclockid(pthread_self(), &own) != 0) return false;
    clocks[0] = CLOCK_MONOTONIC;
    clocks[1] = own;
    if (torch.parallel_for(0, 2, 1, note_clock, clocks) != 0) return false;
    torch.clock = clocks[1];
    return clocks[0] == own && clocks[1] != own;
}

int ndp_torch_threads_spinning(void) {
    if (state == UNKNOWN)
        state = syscall(SYS_gettid) == getpid() && surely_not_forked() ? SEARCHING : FORBIDDEN;
    if (state == SEARCHING) search();
    uint32_t threads;
    if (state != FOUND || torch.get_num_threads(&threads) != 0 || threads < 2) return 0;
    if (!torch.watching && !(torch.watching = watch_a_thread())) return 0;
    const int64_t now = ndp_now();
    if (now - torch.last_used < TRUSTED_NS && now - torch.last_seen < TRUSTED_IN_USE_NS)
        return (int)threads;
    const int64_t used = ndp_nanoseconds(torch.clock);
    torch.watching = used >= 0; /* or the thread has ended */
    if (ndp_nanoseconds(torch.clock) <= used) return 0;
    torch.last_seen = torch.last_used = now;
    return (int)threads;
}

static void take_seat(int64_t begin, int64_t end, void *work) {
    (void)end;
    (*(void (**)(int))work)((int)begin);
}

void ndp_torch_threads_run(void (*work)(int seat), int threads) {
    if (torch.parallel_for(0, threads, 1, take_seat, &work) != 0) work(0);
    torch.last_used = ndp_now();
}

/* The proof may have started the team, and torch would then hang in a child where it otherwise
   works. OpenMP starts the team again when it is next needed. */
void ndp_torch_threads_before_fork(void) {
    if (state != FOUND) return;
    torch.pause(SOFT_PAUSE);
    torch.watching = false;
}

void ndp_torch_threads_forget(void) { state = FORBIDDEN; }

#else
/* Nothing here tells whether the process was forked, so torch's threads are left alone. */
int ndp_torch_threads_spinning(void) { return 0; }

void ndp_torch_threads_run(void (*work)(int seat), int threads) {
    (void)threads;
    work(0);
}

void ndp_torch_threads_before_fork(void) {}

void ndp_torch_threads_forget(void) {}
#endif
