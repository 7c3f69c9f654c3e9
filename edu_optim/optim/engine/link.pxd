cimport cython

from ...autograd.access cimport array_of, gradient_of
from ...kernels.work cimport Job

cdef object put, get

cdef class Link(Job):
    cdef public object form, entries, low, tensor, precision, format, shape, own_gradient, writes
    cdef public object joins
    cdef public Py_ssize_t counted_at, checked_at
    cdef public bint counts_first
    cdef public list keys, seen, tensors

    cpdef bint is_current(self, ledger, precision, Py_ssize_t swaps) except -1
    cpdef Link take(self, grad, position, lazy)
    cpdef keep(self, Job done, step, dict numbers)

@cython.locals(link=Link, links=dict, jobs=list, has_moved=bint, swaps=Py_ssize_t)
cpdef tuple jobs_of(ledger, params, Py_ssize_t position, values, only)
