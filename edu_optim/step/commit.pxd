cimport cython

from ..kernels.work cimport Batch, Job
from .plan cimport Plan

cpdef run(Plan plan, observers=*)

@cython.locals(batch=Batch, job=Job, origin=Job)
cpdef commit(Plan plan, observers=*)
