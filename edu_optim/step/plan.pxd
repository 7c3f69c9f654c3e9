cimport cython

from ..kernels.work cimport Batch, Job
from ..rules.tracer cimport Trace, Tracer

@cython.final
cdef class Group:
    cdef public list jobs
    cdef public object options, precision, seed, step, prepare
    cpdef step_of(self, Job job)

@cython.final
cdef class Plan:
    cdef public Tracer tracer
    cdef public list batches, calls

@cython.locals(plan=Plan, group=Group, job=Job, last=Job, ready=Job, batch=Batch, batches=dict)
cpdef Plan plan_step(Tracer tracer, list groups, warned)

cpdef bint are_alike(Job a, Job b) except -1

@cython.locals(trace=Trace)
cpdef Batch call_rule(Tracer tracer, Group group, Job job, options, warned)

@cython.locals(trace=Trace)
cpdef Job completed(Job job, Batch batch, Tracer tracer, options)
