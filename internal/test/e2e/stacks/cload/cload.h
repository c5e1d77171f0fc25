#include <stddef.h>
#include <stdint.h>

void cs_plain(void);
void cs_tiny(void);
void cs_large(int depth);
void cs_enter(int depth, uintptr_t junk, int times);
int cs_thread(int kind, int64_t cpu);
int cs_touch(size_t size);
int cs_read(int fd, void *to, size_t size);

void cs_work(void *work);
int cs_pbkdf2(void *pbkdf2, void *sha256);
int cs_demangle(void *demangle, void *hash);

enum { CS_SPINS, CS_CALLS_GO, CS_TAKES_SIGNAL };

// Values of junk that are not put in the frame pointer as they are.
enum { CS_NO_JUNK, CS_POINTS_AT_ITSELF };
