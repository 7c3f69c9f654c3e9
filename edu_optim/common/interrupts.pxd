cdef class Hold:
    cdef public tuple signals
    cdef public dict handlers
    cdef public list received
    cdef public bint may_give_way, gave_way
