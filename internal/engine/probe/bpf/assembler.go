//go:build linux && (amd64 || arm64)

package bpf

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/asm"
)

// The registers. A call takes its arguments in r1 to r5 and spoils them, returns
// in r0, and keeps the rest.
const (
	r0, r1, r2, r3, r4, r5 = asm.R0, asm.R1, asm.R2, asm.R3, asm.R4, asm.R5
	r8, r9                 = asm.R8, asm.R9

	rContext = asm.R6 // the program's argument; in the entry function only
	rSlot    = asm.R7 // the slot that this run has claimed
	rFrame   = asm.R10
)

// label is a place in a program.
type label int

// assembler collects instructions, and resolves jumps and calls.
type assembler struct {
	code      asm.Instructions
	size      int           // of code, in the kernel's 8-byte units
	places    []int         // by label
	targets   map[int]label // by index in code
	functions []int         // where each but the entry function begins
	pending   []func()      // functions that are yet to be emitted
}

func (a *assembler) emit(code ...asm.Instruction) {
	for _, ins := range code {
		a.code = append(a.code, ins)
		a.size += int(ins.Size() / asm.InstructionSize)
	}
}

func (a *assembler) label() label {
	a.places = append(a.places, -1)
	return label(len(a.places) - 1)
}

func (a *assembler) place(l label) { a.places[l] = a.size }

func (a *assembler) refer(ins asm.Instruction, to label) {
	if a.targets == nil {
		a.targets = map[int]label{}
	}
	a.targets[len(a.code)] = to
	a.emit(ins)
}

func (a *assembler) jump(to label) { a.refer(asm.Ja.Label(""), to) }

// jumpIf compares without sign, unless op says otherwise.
func (a *assembler) jumpIf(r asm.Register, op asm.JumpOp, n int, to label) {
	a.refer(op.Imm(r, int32(n), ""), to)
}

func (a *assembler) jumpIfReg(r asm.Register, op asm.JumpOp, other asm.Register, to label) {
	a.refer(op.Reg(r, other, ""), to)
}

// unless emits code that is skipped if the comparison holds.
func (a *assembler) unless(r asm.Register, op asm.JumpOp, n int, body func()) {
	skip := a.label()
	a.jumpIf(r, op, n, skip)
	body()
	a.place(skip)
}

func (a *assembler) move(dst, src asm.Register) { a.emit(asm.Mov.Reg(dst, src)) }
func (a *assembler) add(r asm.Register, n int)  { a.emit(asm.Add.Imm(r, int32(n))) }

func (a *assembler) constant(r asm.Register, n int64) {
	if n == int64(int32(n)) {
		a.emit(asm.Mov.Imm(r, int32(n)))
	} else {
		a.emit(asm.LoadImm(r, n, asm.DWord))
	}
}

// address sets dst to base+offset.
func (a *assembler) address(dst, base asm.Register, offset int) {
	a.move(dst, base)
	a.add(dst, offset)
}

func (a *assembler) load(dst, base asm.Register, offset int) {
	a.emit(asm.LoadMem(dst, base, int16(offset), asm.DWord))
}

func (a *assembler) store(base asm.Register, offset int, src asm.Register) {
	a.emit(asm.StoreMem(base, int16(offset), src, asm.DWord))
}

// atomicAdd is the one atomic operation of Linux 5.10. It returns nothing, and
// on arm64 orders nothing.
func (a *assembler) atomicAdd(at, n asm.Register) {
	a.emit(asm.AddAtomic.Mem(at, n, asm.DWord, 0))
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

func (a *assembler) exit(result int) {
	a.emit(asm.Mov.Imm(r0, int32(result)), asm.Return())
}

// function declares a function from one number to one number. Its body is
// emitted after the entry function. It must be called from somewhere.
func (a *assembler) function(body func()) label {
	start := a.label()
	a.pending = append(a.pending, func() {
		a.place(start)
		a.functions = append(a.functions, a.size)
		body()
	})
	return start
}

func (a *assembler) call(function label) { a.refer(asm.Call.Label(""), function) }

// finish emits the functions, and returns the program in the kernel's form.
func (a *assembler) finish() ([]byte, error) {
	for i := 0; i < len(a.pending); i++ { // a body may declare more
		a.pending[i]()
	}
	var out bytes.Buffer
	for i, ins := range a.code {
		if to, ok := a.targets[i]; ok {
			distance := a.places[to] - out.Len()/asm.InstructionSize - 1
			if ins.IsFunctionCall() {
				ins.Constant = int64(distance)
			} else {
				ins.Offset = int16(distance)
			}
		}
		if _, err := ins.Marshal(&out, binary.LittleEndian); err != nil {
			return nil, fmt.Errorf("assemble BPF instruction %d: %w", i, err)
		}
	}
	return out.Bytes(), nil
}
