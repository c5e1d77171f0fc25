// Part of handler.h: finds room in BUF for a record. It goes on to begin_record with a
// locked chunk, or counts the record as dropped and goes to leave_slot.

	// Lock a chunk that has room. A2 is its offset, A3 counts the tries left.
find_chunk:
	LOAD(BUF, Buffer_first, A2)
	LOAD(BUF, Buffer_chunks+8, A3)

try_chunk:
	LOAD(BUF, Buffer_chunks, A0)
	ADDR(A2, A0)
	TRY_LOCK(A0, next_chunk)
	LOAD(A0, chunk_used, A1)
	LOAD(BUF, Buffer_fill, A4)
	IFGE(A4, A1, begin_record)
	LOAD(BUF, Buffer_overwrite, A1)
	IFZ(A1, chunk_full)
	MOVI(0, A1)
	STORE(A1, A0, chunk_used)
	STORE(A1, A0, chunk_count)
	JMP begin_record

chunk_full:
	UNLOCK(A0)

next_chunk:
	ADDI(chunk__size, A2)
	LOAD(BUF, Buffer_chunkBytes, A1)
	IFLT(A2, A1, chunk_in_range)
	MOVI(0, A2)

chunk_in_range:
	ADDI(-1, A3)
	IFNZ(A3, try_chunk)
	ADDRESS(BUF, Buffer_dropped, A1)
	ATOMIC_ADD(1, A1)
	JMP leave_slot
