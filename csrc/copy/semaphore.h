/* A counting semaphore. macOS declares POSIX's unnamed ones, but does not implement them. */
#ifndef NDP_COPY_SEMAPHORE_H
#define NDP_COPY_SEMAPHORE_H

#ifdef __linux__
#include <semaphore.h>

typedef sem_t ndp_semaphore;

static inline void ndp_semaphore_init(ndp_semaphore *self) { sem_init(self, 0, 0); }

static inline void ndp_semaphore_post(ndp_semaphore *self) { sem_post(self); }

static inline void ndp_semaphore_wait(ndp_semaphore *self) {
    while (sem_wait(self) != 0) continue; /* a signal interrupted it */
}

#else
#include <pthread.h>

typedef struct ndp_semaphore {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    unsigned count;
} ndp_semaphore;

static inline void ndp_semaphore_init(ndp_semaphore *self) {
    *self = (ndp_semaphore){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
}

static inline void ndp_semaphore_post(ndp_semaphore *self) {
    pthread_mutex_lock(&self->lock);
    self->count++;
    pthread_cond_signal(&self->posted);
    pthread_mutex_unlock(&self->lock);
}

static inline void ndp_semaphore_wait(ndp_semaphore *self) {
    pthread_mutex_lock(&self->lock);
    while (!self->count) pthread_cond_wait(&self->posted, &self->lock);
    self->count--;
    pthread_mutex_unlock(&self->lock);
}
#endif

#endif
