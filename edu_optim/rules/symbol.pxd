cimport cython

cdef class Symbol

@cython.final
@cython.no_gc
cdef class Tape:
    cdef public Py_ssize_t count
    cdef public list words, scalars
    @cython.locals(symbol=Symbol)
    cpdef number(self, value)
    @cython.locals(symbol=Symbol)
    cpdef Symbol new_array(self)
    cpdef Symbol binary(self, operation, left, right)
    cpdef Symbol record(self, operation, tuple operands)

@cython.final
@cython.freelist(32)
@cython.no_gc
cdef class Symbol:
    cdef public Tape tape
    cdef public object number

cpdef bint is_scalar(value) except -1
