/* Keeping the memory of a CPU storage, which torch frees when it resizes or moves the storage.
   Nothing here needs the GIL. */
#ifndef NDP_BINDING_FRAMEWORKS_TORCH_MEMORY_H
#define NDP_BINDING_FRAMEWORKS_TORCH_MEMORY_H

#include "binding/frameworks/torch/symbols.h"

typedef struct ndpy_torch_memory ndpy_torch_memory;

/* Learns where a StorageImpl keeps its deleter, from a new one whose memory is at `data`. False if
   it cannot tell. */
bool ndpy_torch_find_deleter(void *storage, void *data);

/* For the check: the byte that is taken to say whether a StorageImpl can be resized. */
int ndpy_torch_resizable_flag(const void *storage);

/* Gives a reference to the memory that the StorageImpl has now. Gives NULL if it has none, or if it
   is a mapping, whose storage then cannot be resized. Fails with NDP_MEMORY_ERROR. */
ndp_status ndpy_torch_keep_memory(void *storage, ndpy_torch_memory **out, ndp_error *error);

/* Drops a reference, or ignores NULL. Returns whether it was the last. */
bool ndpy_torch_drop_memory(ndpy_torch_memory *memory);

#endif
