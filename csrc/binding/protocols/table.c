#include "binding/protocols/table.h"

#include "binding/protocols/capsule.h"
#include "cuda/allocate.h"
#include "cuda/stream.h"

const DLPackExchangeAPI *ndpy_usable_table(const DLPackExchangeAPIHeader *header) {
    enum { MAX_CHAIN = 64 };
    for (int link = 0; header && header->version.major != DLPACK_MAJOR_VERSION; link++)
        header = link < MAX_CHAIN ? header->prev_api : NULL;
    const DLPackExchangeAPI *table = (const DLPackExchangeAPI *)header;
    return table && table->managed_tensor_from_py_object_no_sync ? table : NULL;
}

int ndpy_read_table(PyObject *x, ndp_loan *loan, unsigned Py_UNUSED(mode),
                    PyObject *Py_UNUSED(stream), const ndpy_reader *self) {
    DLManagedTensorVersioned *managed = NULL;
    if (self->framework->table->managed_tensor_from_py_object_no_sync(x, &managed) == 0 && managed)
        return ndpy_read_managed(managed, true, loan);
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_BufferError, "the exchange table of %s gave no tensor, and no reason",
                     Py_TYPE(x)->tp_name);
    return NDPY_FAILED;
}

PyObject *ndpy_write_table(const DLPackExchangeAPI *table, ndp_loan *loan,
                           ndp_offer_result on_refusal) {
    ndp_array *array;
    ndp_error error;
    void *managed, *object = NULL;
    if (ndp_array_from_loan(loan, &array, &error) ||
        ndp_managed_export_stealing(array, &managed, &error))
        return ndpy_raise(&error), NULL;
    ndp_managed_offer(managed);
    const bool accepted =
        table->managed_tensor_to_py_object_no_sync(managed, &object) == 0 && object;
    ndp_managed_settle(managed, accepted ? NDP_OFFER_ACCEPTED : on_refusal);
    if (accepted) return object;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_BufferError, "the target's exchange table refused the tensor");
    return NULL;
}

static PyObject *write_array(const ndpy_framework *self, ndp_loan *loan) {
    return ndpy_write_table(self->table, loan, NDP_OFFER_REFUSED);
}

static int current_stream(const ndpy_framework *self, DLDevice device, void **handle) {
    const DLPackCurrentWorkStream ask = self->table->current_work_stream;
    if (ask && !ask(ndp_is_cuda(device) ? kDLCUDA : device.device_type, device.device_id, handle))
        return 0;
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_BufferError, "the exchange table did not give its stream for %s",
                     ndp_device_text(device).text);
    return -1;
}

static ndp_status allocate_result(const ndpy_framework *self, const ndp_spec *spec, void *stream,
                                  ndp_array **out, ndp_error *error) {
    return ndp_table_allocate(self->table, spec, stream, out, error);
}

void ndpy_use_table(ndpy_framework *framework, const DLPackExchangeAPI *table) {
    framework->table = table;
    framework->current_stream = current_stream;
    if (!framework->write && table->managed_tensor_to_py_object_no_sync)
        framework->write = write_array;
    if (table->managed_tensor_allocator) framework->allocate_result = allocate_result;
}
