"""The controls of the driver's double (see driver_double.h), and a program's own calls to it."""

import contextlib
import ctypes
import gc
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

import ndport as nd

WORK = ("cuEventRecord", "cuStreamWaitEvent", "cuStreamSynchronize", "cuMem")
BLOCKING = 40  # a stream that synchronises with the default one


def eventually(condition):
    """Waits for what ndport does on its own threads."""
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.001)


class Driver:
    def __init__(self):
        self.library = library = ctypes.CDLL("libcuda.so.1")
        library.double_take_log.restype = ctypes.c_char_p
        library.double_begin_capture.restype = c_void_p
        library.double_failed.restype = library.double_thread_is.restype = ctypes.c_bool
        self.blocks, self.graphs = [], []
        nd.empty(0, device="cuda:0"), nd.empty(0, device="cuda:1")
        self.live_before = library.double_live()
        self.calls()

    def close(self):
        self.library.double_failed()
        for graph in self.graphs:
            self.library.double_destroy_graph(graph)
        self.finish()
        if not self.is_clean():
            gc.collect()
        eventually(self.is_clean)
        assert self.library.double_thread_is(0), "a context or capture mode was left behind"
        with self.context():
            for address in self.blocks:
                self.library.cuMemFree_v2(c_uint64(address))

    def is_clean(self):
        return self.library.double_live() <= self.live_before + len(self.blocks)

    def calls(self):
        """This thread's calls since it last asked."""
        return self.library.double_take_log().decode().splitlines()

    def work(self):
        """Those of them that order, wait, allocate or copy."""
        return [call.replace("_v2", "") for call in self.calls() if call.startswith(WORK)]

    def fail(self, name, result=999, times=1):
        self.library.double_fail(name.encode(), 1, times, result)

    def finish(self):
        self.library.double_finish()

    @contextlib.contextmanager
    def context(self, gpu=0):
        context = c_void_p()
        self.library.cuDevicePrimaryCtxRetain(byref(context), gpu)
        self.library.cuCtxPushCurrent_v2(context)
        try:
            yield context.value
        finally:
            self.library.cuCtxPopCurrent_v2(byref(context))

    def current_context(self):
        context = c_void_p()
        self.library.cuCtxGetCurrent(byref(context))
        return context.value

    def allocate(self, nbytes, gpu=0):
        """Memory that is not ndport's, as a caching allocator would have it at hand."""
        address, mode = c_uint64(), ctypes.c_uint(2)
        self.library.cuThreadExchangeStreamCaptureMode(byref(mode))
        with self.context(gpu):
            assert self.library.cuMemAlloc_v2(byref(address), c_size_t(nbytes)) == 0
        self.library.cuThreadExchangeStreamCaptureMode(byref(mode))
        self.blocks.append(address.value)
        return address.value

    def write(self, address, count, value, stream, gpu=0):
        """Queues a kernel that sets int32 elements. It runs only when something waits for it."""
        with self.context(gpu):
            arguments = c_uint64(address), value, c_size_t(count), c_void_p(stream)
            assert self.library.double_write(*arguments) == 0

    def read(self, address, count, stream):
        """The int32 elements that a kernel on `stream` sees."""
        out = np.empty(count, np.int32)
        with self.context():
            ends = c_uint64(out.ctypes.data), c_uint64(address)
            assert self.library.cuMemcpyAsync(*ends, c_size_t(out.nbytes), c_void_p(stream)) == 0
            assert self.library.cuStreamSynchronize(c_void_p(stream)) == 0
        return out.tolist()

    def order(self, producer, consumer):
        event = c_void_p()
        with self.context():
            self.library.cuEventCreate(byref(event), 2)
            assert self.library.cuEventRecord(event, c_void_p(producer)) == 0
            assert self.library.cuStreamWaitEvent(c_void_p(consumer), event, 0) == 0
            self.library.cuEventDestroy_v2(event)

    def pending(self, value, stream, device="cuda:0"):
        """An NDArray of four int32 whose values are still being written on `stream`."""
        with nd.use_stream(stream, device):
            array = nd.empty(4, "int32", device=device)
        self.write(array.data_ptr, 4, value, stream)
        self.calls()
        return array

    @contextlib.contextmanager
    def capture(self, stream):
        """Gives a function that replays what is captured, and fails if the capture was spoiled."""
        graph = c_void_p(self.library.double_begin_capture(c_void_p(stream)))
        self.graphs.append(graph)
        try:
            yield lambda: self.library.double_replay(graph)
        finally:
            assert self.library.double_end_capture(c_void_p(stream)) == 0
