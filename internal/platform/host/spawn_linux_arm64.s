#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94
#define SYS_rt_sigprocmask 135
#define SYS_clone 220
#define SIG_SETMASK 2

// func spawn(flags uintptr, steps *step, n int) (pid int)
//
// The child may share our stack, so it keeps to registers: R12 is its step, and
// R13 the number of steps left.
TEXT ·spawn(SB), NOSPLIT, $16-32
	MOVD steps+8(FP), R12
	MOVD n+16(FP), R13

	// Block all signals, and keep the old mask.
	MOVD $-1, R0
	MOVD R0, all-16(SP)
	MOVD $SIG_SETMASK, R0
	MOVD $all-16(SP), R1
	MOVD $old-8(SP), R2
	MOVD $8, R3
	MOVD $SYS_rt_sigprocmask, R8
	SVC
	MOVD R0, pid+24(FP)
	CBNZ R0, done

	MOVD flags+0(FP), R0
	MOVD ZR, R1
	MOVD ZR, R2
	MOVD ZR, R3
	MOVD ZR, R4
	MOVD $SYS_clone, R8
	SVC
	CBZ  R0, child
	MOVD R0, pid+24(FP)

	MOVD $SIG_SETMASK, R0
	MOVD $old-8(SP), R1
	MOVD ZR, R2
	MOVD $8, R3
	MOVD $SYS_rt_sigprocmask, R8
	SVC

done:
	RET

child:
	MOVD $-1, R14 // the bits of a result that end the script: all, for the first

next:
	MOVD step_number(R12), R8
	LDP  (step_args+0)(R12), (R0, R1)
	LDP  (step_args+16)(R12), (R2, R3)
	LDP  (step_args+32)(R12), (R4, R5)
	SVC
	MOVD R0, step_result(R12)
	TST  R0, R14
	BNE  exit
	MOVD ZR, R14
	ADD  $step__size, R12
	SUB  $1, R13
	CBNZ R13, next

exit:
	MOVD ZR, R0
	MOVD $SYS_exit_group, R8
	SVC
	B    exit
