/* A kernel's name as people know it. */
#pragma once

/* "blas::scale" for "_ZN4blas5scaleIfLi4EEEvPT_": a mangled name without its template arguments and
 * parameters. Any other name is copied as it is. */
char *kernel_name_plain(const char *symbol);
