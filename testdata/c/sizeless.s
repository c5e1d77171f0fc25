# Functions without sizes, as hand-written assembly often has them.
	.text
	.globl copy
	.type copy, @function
copy:
	cmp $8, %rdx
	ja 1f
	ret
1:	mov %rdx, %rcx
	shr $3, %rcx
	rep movsq
	ret
	.type secret, @function
secret:
	nop
	nop
	ret
	.section .note.GNU-stack, "", @progbits
