// Package asm encodes the BPF instructions that the probe is made of, as RFC 9669 defines them
// for little-endian machines.
package asm

import "encoding/binary"

// Size is that of struct bpf_insn. A load of 64 bits takes two.
const Size = 8

// Instruction is struct bpf_insn, with room for the second half of a wide load.
type Instruction struct {
	code, registers uint8
	offset          int16
	constant        int64
}

// Register is one of R0 to R10.
type Register uint8

// The classes of instruction, and the other parts of an opcode.
const (
	ld, ldx, st, stx, alu32, jmp, alu64 = 0, 1, 2, 3, 4, 5, 7

	fromRegister    = 0x08
	memory, atomic  = 0x60, 0xc0
	call, exit      = jmp | 0x80, jmp | 0x90
	wideLoad        = ld | uint8(DWord)
	pseudoCall      = 1    // in the source register of a call
	mapFD, mapValue = 1, 2 // in that of a wide load
)

func encode(code uint8, dst, src Register, offset int16, constant int64) Instruction {
	return Instruction{code, uint8(src<<4 | dst), offset, constant}
}

// Append appends the instruction in the kernel's form.
func (i Instruction) Append(program []byte) []byte {
	first := uint64(i.code) | uint64(i.registers)<<8 | uint64(uint16(i.offset))<<16 | uint64(i.constant)<<32
	if program = binary.LittleEndian.AppendUint64(program, first); i.code == wideLoad {
		program = binary.LittleEndian.AppendUint64(program, uint64(i.constant)>>32<<32)
	}
	return program
}

// Aim sets how many instructions a jump or a call passes over, in a program that begins with it.
func Aim(program []byte, distance int) {
	if program[0] == call {
		binary.LittleEndian.PutUint32(program[4:], uint32(distance))
	} else {
		binary.LittleEndian.PutUint16(program[2:], uint16(distance))
	}
}

// ALUOp is an operation of arithmetic, without sign.
type ALUOp uint8

// The operations.
const (
	Add ALUOp = 0x00
	Sub ALUOp = 0x10
	Mul ALUOp = 0x20
	Div ALUOp = 0x30
	Or  ALUOp = 0x40
	And ALUOp = 0x50
	LSh ALUOp = 0x60
	RSh ALUOp = 0x70
	Mod ALUOp = 0x90
	Xor ALUOp = 0xa0
	Mov ALUOp = 0xb0
)

// Imm applies the operation to dst and a constant.
func (op ALUOp) Imm(dst Register, n int32) Instruction {
	return encode(alu64|uint8(op), dst, 0, 0, int64(n))
}

// Reg applies the operation to dst and src.
func (op ALUOp) Reg(dst, src Register) Instruction {
	return encode(alu64|fromRegister|uint8(op), dst, src, 0, 0)
}

// Imm32 is [ALUOp.Imm] on the lower half. It clears the upper one.
func (op ALUOp) Imm32(dst Register, n int32) Instruction {
	return encode(alu32|uint8(op), dst, 0, 0, int64(n))
}

// Reg32 is [ALUOp.Reg] on the lower half. It clears the upper one.
func (op ALUOp) Reg32(dst, src Register) Instruction {
	return encode(alu32|fromRegister|uint8(op), dst, src, 0, 0)
}

// JumpOp is the condition of a jump. Only JSGT compares with sign.
type JumpOp uint8

// The conditions. Ja is always true.
const (
	Ja   JumpOp = 0x00
	JEq  JumpOp = 0x10
	JGT  JumpOp = 0x20
	JGE  JumpOp = 0x30
	JNE  JumpOp = 0x50
	JSGT JumpOp = 0x60
	JLT  JumpOp = 0xa0
	JLE  JumpOp = 0xb0
)

// Imm compares r with a constant. See [Aim].
func (op JumpOp) Imm(r Register, n int32) Instruction {
	return encode(jmp|uint8(op), r, 0, 0, int64(n))
}

// Reg compares r with another register. See [Aim].
func (op JumpOp) Reg(r, other Register) Instruction {
	return encode(jmp|fromRegister|uint8(op), r, other, 0, 0)
}

// Call calls a function of the program. See [Aim].
func Call() Instruction { return encode(call, 0, pseudoCall, 0, 0) }

// Return leaves a function.
func Return() Instruction { return encode(exit, 0, 0, 0, 0) }

// Helper is a function of the kernel: enum bpf_func_id.
type Helper int32

// The helpers.
const (
	FnMapLookupElem       Helper = 1
	FnKtimeGetNs          Helper = 5
	FnGetPrandomU32       Helper = 7
	FnGetSmpProcessorID   Helper = 8
	FnGetCurrentPidTgid   Helper = 14
	FnGetCurrentTask      Helper = 35
	FnGetStack            Helper = 67
	FnProbeReadUser       Helper = 112
	FnProbeReadKernel     Helper = 113
	FnReadBranchRecords   Helper = 119
	FnGetNsCurrentPidTgid Helper = 120
	FnRingbufOutput       Helper = 130
	FnRingbufQuery        Helper = 134
)

// Call calls the helper.
func (h Helper) Call() Instruction { return encode(call, 0, 0, 0, int64(h)) }

// Width is that of an access to memory.
type Width uint8

// The widths: 4, 2 and 8 bytes.
const (
	Word  Width = 0x00
	Half  Width = 0x08
	DWord Width = 0x18
)

// LoadMem sets dst to what is at base+offset.
func LoadMem(dst, base Register, offset int16, w Width) Instruction {
	return encode(ldx|memory|uint8(w), dst, base, offset, 0)
}

// StoreMem writes src to base+offset.
func StoreMem(base Register, offset int16, src Register, w Width) Instruction {
	return encode(stx|memory|uint8(w), base, src, offset, 0)
}

// StoreImm writes a constant to base+offset.
func StoreImm(base Register, offset int16, n int32, w Width) Instruction {
	return encode(st|memory|uint8(w), base, 0, offset, int64(n))
}

// AtomicAdd adds n to the 8 bytes at an address.
func AtomicAdd(at, n Register) Instruction { return encode(stx|atomic|uint8(DWord), at, n, 0, 0) }

// LoadImm sets dst to a constant of 64 bits.
func LoadImm(dst Register, n int64) Instruction { return encode(wideLoad, dst, 0, 0, n) }

// LoadMapPtr sets dst to a map, for a helper.
func LoadMapPtr(dst Register, fd int) Instruction {
	return encode(wideLoad, dst, mapFD, 0, int64(uint32(fd)))
}

// LoadMapValue sets dst to an address in the only element of an array map.
func LoadMapValue(dst Register, fd int, offset uint32) Instruction {
	return encode(wideLoad, dst, mapValue, 0, int64(offset)<<32|int64(uint32(fd)))
}
