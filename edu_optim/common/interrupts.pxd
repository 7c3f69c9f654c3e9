cdef class Hold:
    cdef public tuple signals
    cdef public dict handlers
    cdef public list received
