//go:build linux && (amd64 || arm64)

package bpf

import (
	"github.com/selfperf/selfperf/internal/engine/probe/bpf/asm"
)

// The registers. A call takes its arguments in r1 to r5 and spoils them, returns
// in r0, and keeps the rest.
const (
	r0, r1, r2, r3, r4, r5, r8, r9 asm.Register = 0, 1, 2, 3, 4, 5, 8, 9

	rContext asm.Register = 6 // the program's argument; in the entry function only
	rSlot    asm.Register = 7 // the slot that this run has claimed
	rFrame   asm.Register = 10
)

// label is a place in a program.
type label int

// assembler collects instructions, and resolves jumps and calls.
//
// Its short methods, and the generator's, have hundreds of callers and run once. Inlining them
// would only add to every program.
type assembler struct {
	code      []byte
	places    []int         // by label; like all positions, in units of asm.Size
	targets   map[int]label // by position
	functions []int         // where each but the entry function begins
	pending   []func()      // functions that are yet to be emitted
}

//go:noinline
func (a *assembler) emit(code ...asm.Instruction) {
	for _, ins := range code {
		a.code = ins.Append(a.code)
	}
}

func (a *assembler) position() int { return len(a.code) / asm.Size }

//go:noinline
func (a *assembler) label() label {
	a.places = append(a.places, -1)
	return label(len(a.places) - 1)
}

//go:noinline
func (a *assembler) place(l label) { a.places[l] = a.position() }

//go:noinline
func (a *assembler) refer(ins asm.Instruction, to label) {
	if a.targets == nil {
		a.targets = map[int]label{}
	}
	a.targets[a.position()] = to
	a.emit(ins)
}

//go:noinline
func (a *assembler) jump(to label) { a.jumpIf(0, asm.Ja, 0, to) }

// jumpIf compares without sign, unless op says otherwise.
//
//go:noinline
func (a *assembler) jumpIf(r asm.Register, op asm.JumpOp, n int, to label) {
	a.refer(op.Imm(r, int32(n)), to)
}

//go:noinline
func (a *assembler) jumpIfReg(r asm.Register, op asm.JumpOp, other asm.Register, to label) {
	a.refer(op.Reg(r, other), to)
}

// unless emits code that is skipped if the comparison holds.
func (a *assembler) unless(r asm.Register, op asm.JumpOp, n int, body func()) {
	skip := a.label()
	a.jumpIf(r, op, n, skip)
	body()
	a.place(skip)
}

//go:noinline
func (a *assembler) move(dst, src asm.Register) { a.emit(asm.Mov.Reg(dst, src)) }

//go:noinline
func (a *assembler) add(r asm.Register, n int) { a.emit(asm.Add.Imm(r, int32(n))) }

//go:noinline
func (a *assembler) constant(r asm.Register, n int64) {
	if n == int64(int32(n)) {
		a.emit(asm.Mov.Imm(r, int32(n)))
	} else {
		a.emit(asm.LoadImm(r, n))
	}
}

// address sets dst to base+offset.
//
//go:noinline
func (a *assembler) address(dst, base asm.Register, offset int) {
	a.move(dst, base)
	a.add(dst, offset)
}

//go:noinline
func (a *assembler) load(dst, base asm.Register, offset int) {
	a.emit(asm.LoadMem(dst, base, int16(offset), asm.DWord))
}

//go:noinline
func (a *assembler) store(base asm.Register, offset int, src asm.Register) {
	a.emit(asm.StoreMem(base, int16(offset), src, asm.DWord))
}

// atomicAdd is the one atomic operation of Linux 5.10. It returns nothing, and
// on arm64 orders nothing.
//
//go:noinline
func (a *assembler) atomicAdd(at, n asm.Register) {
	a.emit(asm.AtomicAdd(at, n))
}

// atMost lowers r to a register's value.
func (a *assembler) atMost(r, limit asm.Register) {
	within := a.label()
	a.jumpIfReg(r, asm.JLE, limit, within)
	a.move(r, limit)
	a.place(within)
}

// lookup sets r0 to the element of an array map whose index is in r1. It uses
// the four bytes below the frame pointer.
func (a *assembler) lookup(m *bpfMap, missing label) {
	a.emit(asm.StoreMem(rFrame, -4, r1, asm.Word), asm.LoadMapPtr(r1, m.fd))
	a.address(r2, rFrame, -4)
	a.emit(asm.FnMapLookupElem.Call())
	a.jumpIf(r0, asm.JEq, 0, missing)
}

//go:noinline
func (a *assembler) exit(result int) {
	a.emit(asm.Mov.Imm(r0, int32(result)), asm.Return())
}

// function declares a function from one number to one number. Its body is
// emitted after the entry function. It must be called from somewhere.
//
//go:noinline
func (a *assembler) function(body func()) label {
	start := a.label()
	a.pending = append(a.pending, func() {
		a.place(start)
		a.functions = append(a.functions, a.position())
		body()
	})
	return start
}

//go:noinline
func (a *assembler) call(function label) { a.refer(asm.Call(), function) }

// finish emits the functions, and returns the program in the kernel's form.
func (a *assembler) finish() []byte {
	for i := 0; i < len(a.pending); i++ { // a body may declare more
		a.pending[i]()
	}
	for at, to := range a.targets {
		asm.Aim(a.code[at*asm.Size:], a.places[to]-at-1)
	}
	return a.code
}
