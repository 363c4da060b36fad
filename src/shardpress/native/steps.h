// A step does one row of a batch, and returns 0 or an error number. Its arguments are one struct of 64-bit fields,
// which Python fills in order: a number, or the address of a column that has an item for each row.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <string.h>

typedef int64_t i64;
typedef uint8_t u8;
typedef uint32_t u32;
typedef const i64* Numbers;
typedef u8* const* Buffers;
typedef const char* const* Paths;
