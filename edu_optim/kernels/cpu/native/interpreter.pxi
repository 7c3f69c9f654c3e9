# The tile interpreter. It runs any Program, an operation or two at a time over many elements,
# which share the cost of choosing the operation.

cdef enum Opcode:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABSOLUTE, SQRT, SIGN, MAXIMUM, MINIMUM
    LESS, LESS_EQUAL, EQUAL, NOT_EQUAL, WHERE, COPY

OPCODES = dict(
    add=ADD, subtract=SUBTRACT, multiply=MULTIPLY, divide=DIVIDE, negative=NEGATIVE,
    absolute=ABSOLUTE, sqrt=SQRT, sign=SIGN, maximum=MAXIMUM, minimum=MINIMUM, less=LESS,
    less_equal=LESS_EQUAL, equal=EQUAL, not_equal=NOT_EQUAL, where=WHERE, copy=COPY,
)


cdef struct Instruction:
    Opcode opcode
    int target, a, b, c  # registers
    int line  # as in bytecode.py
    bint starts_chain


cdef extern from *:  # "restrict" promises the compiler that what is written overlaps nothing else
    ctypedef float* floats "float* __restrict"
    ctypedef double* doubles "double* __restrict"

ctypedef fused reals:
    floats
    doubles


cdef inline void execute(Opcode opcode, reals out, reals a, reals b, reals c, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if opcode == ADD:
        for i in range(n): out[i] = a[i] + b[i]
    elif opcode == SUBTRACT:
        for i in range(n): out[i] = a[i] - b[i]
    elif opcode == MULTIPLY:
        for i in range(n): out[i] = a[i] * b[i]
    elif opcode == DIVIDE:
        for i in range(n): out[i] = a[i] / b[i]
    elif opcode == NEGATIVE:
        for i in range(n): out[i] = -a[i]
    elif opcode == ABSOLUTE:
        for i in range(n): out[i] = absolute(a[i])
    elif opcode == SQRT:
        for i in range(n): out[i] = root(a[i])
    elif opcode == SIGN:
        for i in range(n): out[i] = sign(a[i])
    elif opcode == MAXIMUM:
        for i in range(n): out[i] = maximum(a[i], b[i])
    elif opcode == MINIMUM:
        for i in range(n): out[i] = minimum(a[i], b[i])
    elif opcode == LESS:
        for i in range(n): out[i] = a[i] < b[i]
    elif opcode == LESS_EQUAL:
        for i in range(n): out[i] = a[i] <= b[i]
    elif opcode == EQUAL:
        for i in range(n): out[i] = a[i] == b[i]
    elif opcode == NOT_EQUAL:
        for i in range(n): out[i] = a[i] != b[i]
    elif opcode == WHERE:
        for i in range(n): out[i] = where(a[i], b[i], c[i])
    elif opcode == COPY:
        for i in range(n): out[i] = a[i]


# A chain does two instructions in one loop. A division then overlaps with its neighbour, and the
# value between them stays in the processor. The two functions after `chain` only turn its
# operations into constants, so that the compiler makes one loop for each pair of them.

cdef inline real arithmetic(Opcode opcode, real a, real b) noexcept nogil:
    if opcode == ADD: return a + b
    if opcode == SUBTRACT: return a - b
    if opcode == MULTIPLY: return a * b
    if opcode == DIVIDE: return a / b
    return root(a)


cdef inline void chain(
    Opcode first, Opcode second, bint swap, real* out, const real* a, const real* b, const real* c
) noexcept nogil:
    cdef real x
    cdef Py_ssize_t i
    for i in range(STRIDE):  # nothing is restricted here: `out` may be one of the operands
        x = arithmetic(first, a[i], b[i])
        out[i] = arithmetic(second, c[i], x) if swap else arithmetic(second, x, c[i])


cdef inline void chain_from(Opcode first, const Instruction* op, real** r) noexcept nogil:
    cdef const Instruction* end = op + 1
    cdef bint swap = end.b == op.target
    cdef real *out = r[end.target]
    cdef real *a = r[op.a]
    cdef real *b = r[op.b]
    cdef real *c = r[end.a if swap else end.b]
    if end.opcode == ADD: chain(first, ADD, False, out, a, b, c)
    elif end.opcode == MULTIPLY: chain(first, MULTIPLY, False, out, a, b, c)
    elif end.opcode == SUBTRACT and swap: chain(first, SUBTRACT, True, out, a, b, c)
    elif end.opcode == SUBTRACT: chain(first, SUBTRACT, False, out, a, b, c)
    elif swap: chain(first, DIVIDE, True, out, a, b, c)
    else: chain(first, DIVIDE, False, out, a, b, c)


cdef inline void execute_chain(const Instruction* op, real** r) noexcept nogil:
    if op.opcode == MULTIPLY: chain_from(MULTIPLY, op, r)
    elif op.opcode == DIVIDE: chain_from(DIVIDE, op, r)
    elif op.opcode == ADD: chain_from(ADD, op, r)
    elif op.opcode == SUBTRACT: chain_from(SUBTRACT, op, r)
    else: chain_from(SQRT, op, r)


cdef inline void execute_one(const Instruction* op, real* out, real** r, Py_ssize_t n) noexcept nogil:
    if real is float:
        execute[floats](op.opcode, out, r[op.a], r[op.b], r[op.c], n)
    else:
        execute[doubles](op.opcode, out, r[op.a], r[op.b], r[op.c], n)


cdef inline void run_stride(const Instruction* op, int count, real** r) noexcept nogil:
    """Run the code on STRIDE elements. With a constant length, each loop unrolls fully."""
    cdef const Instruction* stop = op + count
    while op < stop:
        if op.starts_chain:
            execute_chain(op, r)
            op += 2
        else:
            execute_one(op, r[op.target], r, STRIDE)
            op += 1
