"""The DLPack conformance checker.

`runner` supervises a `worker` process, which loads the target's adapter and runs the cases of
`producer`, `lifetime`, `consumer` and `table`. Those read tensors with `abi` and build them with
`offers`, never with ndport's own readers or validator.
"""
