/* SPDX-License-Identifier: GPL-2.0 */
/* What witness.ko, which tests never convert, does for nomad.ko, which they do. */
#ifndef WITNESS_H
#define WITNESS_H

#include "specimen.h"

/* Hides a value from the compiler. */
#define OPAQUE(value) ({ __auto_type hidden = (value); OPTIMIZER_HIDE_VAR(hidden); hidden; })

/* A case's second argument is this much of the reader's own stack. */
#define WITNESS_LENT_SIZE 64

#define SEVEN long, long, long, long, long, long, long

/*
 * Makes each case, up to an empty one, a file of /proc/nomad. The files are the witness's, so that
 * a reader that dies in one does not keep the module from unloading.
 */
int witness_offer(const struct specimen_case *cases);

/* About the caller: its address, "far" or "near", its stack pointer, and "task" or "other". */
unsigned long witness_address(void);
const char *witness_where(void);
unsigned long witness_stack(void);
const char *witness_stack_kind(void);

/* Sleeps for as long as the parameter "holds" is set. */
void witness_wait(void);
/* Lets go of the module, waits, and ends the thread. */
int witness_exit_later(struct module *module);
/* Says so in the log, and ends the thread. */
void witness_landing(void);
void witness_in_thread(int (*function)(void *));

/* These call back, so that each call is an entry. */
long witness_call(long (*function)(long), long argument);
long witness_call_7(long (*function)(SEVEN));
long witness_call_14(long (*function)(SEVEN, SEVEN));
long witness_call_variadic(long (*function)(int count, ...));
long witness_lend_buffer(long (*function)(char *buffer));

extern const struct specimen_case nomad_bugs[], nomad_facilities[];

#endif
