#include "textflag.h"

// readTPIDR reads the thread pointer, which any thread may do.
TEXT ·readTPIDR(SB), NOSPLIT, $0-8
	MRS  TPIDR_EL0, R0
	MOVD R0, ret+0(FP)
	RET
