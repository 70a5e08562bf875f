"""A device that PyTorch keeps apart from the CPU, though its memory and kernels are the host's.

As on a GPU, its tensors cannot become NumPy arrays or be mixed with the host's, and their backward
pass runs on another thread. Their addresses are real, so the stand-in library can work on them.
It cannot be uninstalled, so only trainers use it.
"""

import functools
import weakref

import torch
from torch.utils import backend_registration

from paceline._core.gpu import Gpu

aten = torch.ops.aten

NAME = "pretend"
IS_POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")

_DENSE, _SPARSE = (
    torch._C.DispatchKeySet(key)
    for key in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.SparseCPU)
)
# The CPU's kernels of these only handle a sparse tensor's parts.
_SPARSE_PARTS = (
    *("_indices", "_values", "_nnz", "sparse_dim", "dense_dim", "is_coalesced", "_coalesced_"),
    *("indices", "values", "_sparse_coo_tensor_with_dims_and_tensors", "copy_sparse_to_sparse_"),
)
_COPIES = (aten.copy_.default, aten._to_copy.default)
_INDEXING = (aten.index.Tensor, aten._index_put_impl_.default)

_storages = weakref.WeakValueDictionary()  # By the identity of the host's storage that each is.
_libraries = []
reads = 0  # How often the host has waited for a value.


def _holds(address):
    return any(0 <= address - each.data_ptr() < each.nbytes() for each in list(_storages.values()))


def _point(tensor, host):
    memory = host.untyped_storage()
    storage = _storages.get(memory._cdata)
    if storage is None or (storage.data_ptr(), len(storage)) != (memory.data_ptr(), len(memory)):
        storage = torch._C._construct_storage_from_data_pointer(
            memory.data_ptr(), torch.device(NAME, 0), len(memory)
        )
        storage.host = memory
        _storages[memory._cdata] = storage
        on_new_memory(storage)
    layout = (host.storage_offset(), host.shape, host.stride())
    return aten.set_.source_Storage_storage_offset.redispatch(_DENSE, tensor, storage, *layout)


def _to_device(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_to_device, value))
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_sparse:
        return _sparse_like(value, _to_device)
    return _point(torch._C._acc.create_empty_tensor((0,), value.dtype), value)


def _to_host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_to_host, value))
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.UntypedStorage):
        return value.host
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    if value.is_sparse:
        return _sparse_like(value, _to_host)
    layout = (value.storage_offset(), value.shape, value.stride())
    return torch.empty(0, dtype=value.dtype).set_(value.untyped_storage().host, *layout)


def _sparse_like(tensor, move):
    parts = move([tensor._indices(), tensor._values()])
    return torch.sparse_coo_tensor(
        *parts, tensor.shape, is_coalesced=tensor.is_coalesced(), check_invariants=False
    )


def _clone(storage):
    return _to_device(
        torch.empty(0, dtype=torch.uint8).set_(storage.host.clone())
    ).untyped_storage()


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _check_unmixed(operator, arguments, keywords):
    """A GPU takes the host's scalars too, and its indices."""
    if operator in _INDEXING:
        arguments = (arguments[0], *arguments[2:])
    for tensor in _tensors([*arguments, *keywords.values()]):
        if tensor.is_cpu and (
            tensor.dim() or (operator._schema.is_mutable and tensor is arguments[0])
        ):
            raise RuntimeError(f"{operator} was given tensors of both cpu and {NAME}")


def execute(operator, arguments, keywords, _blocks):
    """On the host's tensors. See queueing.py for a device that takes its time."""
    return operator(*arguments, **keywords)


def on_new_memory(_storage):
    """For queueing.py too."""


def _run(operator, *arguments, **keywords):
    global reads  # noqa: PLW0603
    with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
        leaves = operator in _COPIES and (
            arguments[0].is_cpu if operator is _COPIES[0] else str(keywords.get("device")) == "cpu"
        )
        reads += leaves or operator in (aten._local_scalar_dense.default, aten.equal.default)
        blocks = leaves
        if operator not in _COPIES:
            _check_unmixed(operator, arguments, keywords)
        elif not leaves and any(each.is_cpu for each in _tensors(arguments)):
            blocks = not (keywords.get("non_blocking") or any(each is True for each in arguments))
            arguments = [a.clone() if getattr(a, "is_cpu", False) else a for a in arguments]
        given, named = _to_host(arguments), {k: _to_host(v) for k, v in keywords.items()}
        result = execute(operator, given, named, blocks)
        if leaves:
            return arguments[0] if operator is _COPIES[0] else result
        written = _write_back(operator, [*arguments, *keywords.values()], [*given, *named.values()])
        if isinstance(result, tuple):
            return tuple(written.get(id(each), _to_device(each)) for each in result)
        return written[id(result)] if id(result) in written else _to_device(result)


def _write_back(operator, ours, hosts):
    """An operator may have resized what it writes to. Returns its arguments, by their hosts' id."""
    if not operator._schema.is_mutable:
        return {}
    written = {}
    for tensor, host in zip(_tensors(ours), _tensors(hosts), strict=True):
        written[id(host)] = tensor
        if tensor.is_sparse:
            now = (host._indices().data_ptr(), host._values().data_ptr(), host._nnz())
            if now != (tensor._indices().data_ptr(), tensor._values().data_ptr(), tensor._nnz()):
                aten.copy_sparse_to_sparse_.default(tensor, _to_device(host))
        elif (tensor.data_ptr(), tensor.shape) != (host.data_ptr(), host.shape):
            _point(tensor, host)
    return written


def _whole_operators():
    """PyTorch would take these apart, into slower ones or ones that only a real device has."""
    yield from (aten.convolution.default, aten.convolution_backward.default)
    having = torch._C._dispatch_get_registrations_for_dispatch_key
    for name in set(having("CompositeExplicitAutogradNonFunctional")) & set(having("CPU")):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        yield getattr(getattr(aten, packet), overload or "default")


def _check_addresses():
    """The stand-in library cannot tell whose memory it is given."""

    def check(name, addresses_of):
        method = getattr(Gpu, name)

        def checked(gpu, *arguments):
            assert all(_holds(a) for a in addresses_of(*arguments) if a), f"{name} of host memory"
            method(gpu, *arguments)

        setattr(Gpu, name, checked)

    check("upload", lambda address, _: [address])
    check("pack", lambda gradients: [address for *_, address in gradients])
    for name in ("download", "download_later", "set_mean", "gather", "scatter"):
        check(name, lambda *arguments: arguments[-1:])


@functools.cache
def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16]
    fallbacks, operators = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([fallbacks, operators])
    for key in ("PrivateUse1", "SparsePrivateUse1"):
        fallbacks.fallback(_run, key)
        for operator in _COPIES:
            operators.impl(operator, functools.partial(_run, operator), key)
    for operator in _whole_operators():
        operators.impl(operator, functools.partial(_run, operator), "PrivateUse1")
    for name in _SPARSE_PARTS:
        operator = getattr(aten, name).default
        operators.impl(
            operator, functools.partial(operator.redispatch, _SPARSE), "SparsePrivateUse1"
        )
    # As with a GPU, model.to() then keeps each parameter's identity.
    torch.__future__.set_swap_module_params_on_conversion(True)
    # The device has no allocator with which copy.deepcopy() could do this.
    clone = torch.UntypedStorage.clone
    torch.UntypedStorage.clone = lambda it: _clone(it) if it.device.type == NAME else clone(it)
    _check_addresses()
    return torch.device(NAME, 0)
