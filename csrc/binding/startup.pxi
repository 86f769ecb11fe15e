# What importing the extension sets up, and show_config(), which reports it.

def _shut_down():
    ndpy_release_shutdown()


cdef int start_up() except -1:
    cdef ndp_error error
    import atexit
    ndpy_object_init(NDArray, CopyRequiredError)
    # Only the threading module could have started another thread that is importing us.
    threading = sys.modules.get("threading")
    ndpy_release_init(threading.main_thread().ident if threading else _thread.get_ident())
    ndpy_install_shortcuts(globals())
    atexit.register(_shut_down)
    if ndp_copy_configure(&error) != NDP_OK:
        import warnings
        warnings.warn(error.message.decode(errors="replace"), RuntimeWarning)
    return 0


start_up()
_C_API = PyCapsule_New(<void *>ndpy_extension_table(), NDP_API_CAPSULE, NULL)


def show_config():
    """Prints the readers, the instruction set and the threads in use. Imports no framework."""
    rows = {
        "ndport": loaded("ndport", "__version__"),
        "python": sys.version.partition("\n")[0],
        "dlpack": f"{OUR_VERSION[0]}.{OUR_VERSION[1]}",
        "isa": ndp_copy_isa().decode(),
        "threads": ndp_get_num_threads(),
    }
    for name in ("numpy", "torch", "jax"):
        version = loaded(name, "__version__")
        if version is None:
            rows[f"{name} reader"] = "not chosen yet, as it is not imported"
        elif name == "torch":
            rows["torch reader"] = f"{settle_torch_reader()}, version {version}"
        else:
            route = "the array struct" if name == "numpy" else "buffer protocol, else DLPack"
            rows[f"{name} reader"] = f"fast ({route}), version {version}"
    for key, value in rows.items():
        print(f"{key + ':':14}{value}")
