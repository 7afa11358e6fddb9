/* SPDX-License-Identifier: GPL-2.0 */
/* Each tells which of its copies runs. */
const char *copy_in_other_file(void);
const char *copy_in_other_module(void);
