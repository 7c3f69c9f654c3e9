# A Program and a Storage, translated once into C structures.

cdef struct Span:  # some elements of each array, for a fused loop or the interpreter
    char* arrays[MAX_ARRAYS]  # numbered as in the Program, at the span's first element
    const char* upcoming[MAX_ARRAYS]  # memory to prefetch in step with each array
    char* remainder
    const void* scalars
    const uint64_t* keys  # one random stream for each array
    uint32_t index  # of the first element
    Py_ssize_t n
    Tolerance tolerance

ctypedef void (*Loop)(const Span*) noexcept nogil

cdef enum Update:
    DIRECT, MASTER, KAHAN


cdef struct Recipe:
    bint is_double, stepwise, is_random
    bint is_wide  # the parameter and the state are stored as they are computed
    Update update
    Codec param, state, line  # `line` rounds each operation's result, if stepwise
    Tolerance tolerance
    int extra_size  # bytes in an element of the master copy or remainder
    int arrays, scalars, registers, instructions
    Instruction* code
    Loop loop  # the fused loop on floats or doubles, or NULL
    Loop pair_loop  # the fused loop on bfloat16 arrays, or NULL


cdef dict LOOPS = {}  # (Program digest, variant) -> address; fused.pxi fills it

cdef register(str digest, str variant, Loop loop):
    LOOPS[digest, variant] = <size_t>loop


@cython.final
cdef class Plan:
    cdef Recipe recipe

    def __cinit__(self, program, storage, code, int registers, str variant, bint fuse):
        cdef Recipe* r = &self.recipe
        wide = storage.wide
        r.is_double, r.stepwise, r.is_random = wide.bits == 64, storage.stepwise, storage.is_random
        r.update = {"direct": DIRECT, "master": MASTER, "kahan": KAHAN}[storage.update]
        r.param = make_codec(storage.param, storage.rounding, wide)
        r.line = make_codec(storage.param, storage.rounding, wide, held=True)
        r.state = make_codec(storage.state, storage.state_rounding, wide)
        if r.update != DIRECT:
            format = storage.param
            r.extra_size = 4 if r.update == MASTER else r.param.size
            r.tolerance = Tolerance(format.max, format.smallest_normal, storage.gaps_per_binade)
        r.arrays, r.scalars, r.registers = program.arrays, program.scalars, registers
        r.instructions = len(code)
        r.is_wide = r.param.kind == WIDE and (r.state.kind == WIDE or r.arrays == 2)
        if r.arrays > MAX_ARRAYS:
            raise ValueError(f"A program can have {MAX_ARRAYS} arrays at most.")

        r.code = <Instruction*>allocate(len(code) * sizeof(Instruction))
        for at, (operation, target, sources, line, starts_chain) in enumerate(code):
            a, b, c = (*sources, 0, 0)[:3]
            r.code[at] = Instruction(OPCODES[operation], target, a, b, c, line, starts_chain)
        if fuse and not r.stepwise:
            r.loop = <Loop><size_t>LOOPS.get((program.digest, wide.name), 0)
        if fuse:
            r.pair_loop = <Loop><size_t>LOOPS.get((program.digest, variant), 0)

    @property
    def is_fused(self):
        return self.recipe.loop != NULL

    def __dealloc__(self):
        free(self.recipe.code)
