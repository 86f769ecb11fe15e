/* Faulting in fresh pages costs several times as much as filling them. Asking for them all at once
   saves half of that. */
#ifndef NDP_COPY_PAGES_H
#define NDP_COPY_PAGES_H

#include <stdint.h>

/* Advice that all of a new block is about to be written. Any thread, no GIL needed. */
void ndp_will_fill(void *data, int64_t nbytes);

#endif
