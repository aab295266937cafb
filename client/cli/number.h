/* Numbers as people type them. Each parser takes the whole text or fails, saying what it expected.
 */
#pragma once

#include "npy.h"

/* Decimal, or hexadecimal after 0x. A leading zero does not mean octal. */
bool parse_unsigned(const char *text, uint64_t min, uint64_t max, uint64_t *value, GError **error);
bool parse_signed(const char *text, int64_t min, int64_t max, int64_t *value, GError **error);
/* 4096, 48K, 1.5GiB: powers of 1024. */
bool parse_size(const char *text, uint64_t max_bytes, uint64_t *size_bytes, GError **error);
/* 500ms, 2s, 1.5m, 1h, 7d, or bare seconds. Above zero, and rounded up. */
bool parse_duration(const char *text, uint64_t *duration_ms, GError **error);
/* X[,Y[,Z]], each at least 1; those left out are 1. */
bool parse_dimensions(const char *text, uint32_t dimensions[3], GError **error);
/* 32x32, 1024, or () for no dimensions. Sets the array's rank and shape. */
bool parse_shape(const char *text, NpyArray *array, GError **error);

/* Whether parse_scalar() takes this type: i8 to u64, f16, bf16, f32 and f64. */
bool type_is_scalar(const NpyType *type);
/* Writes the value's bytes. Floats are rounded once, to nearest even; overflow is an error. */
bool parse_scalar(const NpyType *type, const char *text, uint8_t bytes[8], GError **error);
