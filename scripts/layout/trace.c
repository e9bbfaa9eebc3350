// Linked into a build of rutter, it notes which kind of process runs which function. Each function starts with a
// breakpoint, which its first call removes. TABLE is the file that record.py makes. Linux on x86-64 only.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { GUEST = 1, CLIENT = 2, HOST = 4, BREAKPOINT = 0xcc, PAGE = 4096 };

extern unsigned char __ehdr_start[];

// In the order of their offsets.
static struct function {
  uint32_t offset;
  uint8_t first_byte, callers;
} *functions;
static size_t count;
static uint8_t caller;

static int compare(const void *offset, const void *function) {
  return *(const uint32_t *)offset - ((const struct function *)function)->offset;
}

static void note(int signal, siginfo_t *info, void *context) {
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  uint32_t offset = (unsigned char *)--*next - __ehdr_start;
  struct function *called = bsearch(&offset, functions, count, sizeof *functions, compare);
  __ehdr_start[offset] = called->first_byte;
  __atomic_or_fetch(&called->callers, caller, __ATOMIC_RELAXED);
}

__attribute__((constructor)) static void plant(int argc, char **argv) {
  const char *command = argc > 1 ? argv[1] : "";
  caller = !strcmp(command, "__guest") ? GUEST : !strcmp(command, "host") ? HOST : CLIENT;
  int table = open(TABLE, O_RDWR);
  count = lseek(table, 0, SEEK_END) / sizeof *functions;
  functions = mmap(NULL, count * sizeof *functions, PROT_READ | PROT_WRITE, MAP_SHARED, table, 0);
  if (functions == MAP_FAILED) abort();
  close(table);

  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = note, .sa_flags = SA_SIGINFO}, NULL);
  uint32_t start = functions[0].offset / PAGE * PAGE;
  mprotect(__ehdr_start + start, functions[count - 1].offset - start + 1, PROT_READ | PROT_WRITE | PROT_EXEC);
  for (struct function *each = functions; each < functions + count; each++) {
    each->first_byte = __ehdr_start[each->offset];
    __ehdr_start[each->offset] = BREAKPOINT;
  }
}
