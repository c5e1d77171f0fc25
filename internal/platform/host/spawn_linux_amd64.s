#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigprocmask 14
#define SYS_clone 56
#define SYS_exit_group 231
#define SIG_SETMASK 2

// func spawn(flags uintptr, steps *step, n int) (pid int)
//
// The child may share our stack, so it keeps to registers: R12 is its step, and
// R13 the number of steps left.
TEXT ·spawn(SB), NOSPLIT, $16-32
	MOVQ steps+8(FP), R12
	MOVQ n+16(FP), R13

	// Block all signals, and keep the old mask.
	MOVQ $-1, 0(SP)
	MOVL $SIG_SETMASK, DI
	LEAQ 0(SP), SI
	LEAQ 8(SP), DX
	MOVL $8, R10
	MOVL $SYS_rt_sigprocmask, AX
	SYSCALL
	MOVQ  AX, pid+24(FP)
	TESTQ AX, AX
	JNZ   done

	MOVQ flags+0(FP), DI
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	MOVL $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JZ    child
	MOVQ  AX, pid+24(FP)

	MOVL $SIG_SETMASK, DI
	LEAQ 8(SP), SI
	XORL DX, DX
	MOVL $8, R10
	MOVL $SYS_rt_sigprocmask, AX
	SYSCALL

done:
	RET

child:
	MOVQ $-1, BX // the bits of a result that end the script: all, for the first

next:
	MOVQ step_number(R12), AX
	MOVQ (step_args+0)(R12), DI
	MOVQ (step_args+8)(R12), SI
	MOVQ (step_args+16)(R12), DX
	MOVQ (step_args+24)(R12), R10
	MOVQ (step_args+32)(R12), R8
	MOVQ (step_args+40)(R12), R9
	SYSCALL
	MOVQ  AX, step_result(R12)
	TESTQ AX, BX
	JNZ   exit
	XORL  BX, BX
	ADDQ  $step__size, R12
	DECQ  R13
	JNZ   next

exit:
	XORL DI, DI
	MOVL $SYS_exit_group, AX
	SYSCALL
	JMP  exit
