cimport cython

from .symbol cimport Tape, is_scalar

@cython.final
cdef class Trace:
    cdef public object program
    cdef public list scalars
    cdef public tuple arrays
    cdef public dict numbers

@cython.final
cdef class Tracer:
    cdef public object function, name
    cdef public dict starts, options
    cdef public bint takes_step
    cdef public tuple array_names, scalar_names, unset_names

    @cython.locals(tape=Tape, inputs=list, results=list, numbers=dict, n=Py_ssize_t)
    cpdef Trace trace(self, options, step, state)
    cpdef checked(self, returned)
