/* SPDX-License-Identifier: Apache-2.0 */
/* What a stream can be asked to do. A refused call queues nothing. */
#ifndef FAKE_GPU_WORK_H
#define FAKE_GPU_WORK_H

#include "gpu/stream.h"

/*
 * Device and pinned memory are read and written late. Pageable memory is done with on return, as in
 * real drivers: a pageable source may have gone only as far as a staging buffer, even when
 * `synchronous`, and a copy to pageable memory or within the host always waits for the stream.
 */
int fake_copy(struct fake_stream *stream, uintptr_t to, uintptr_t from, size_t size,
              bool synchronous);

/* Both sides are checked from their first byte to their last, with the gaps. */
int fake_copy_2d(struct fake_stream *stream, uintptr_t to, size_t to_pitch, uintptr_t from,
                 size_t from_pitch, size_t width, size_t height);

int fake_fill(struct fake_stream *stream, uintptr_t to, unsigned char value, size_t size);

void fake_call(struct fake_stream *stream, void (*function)(void *), void *argument);

/* Holds the stream until `test` accepts the 32-bit word at the address. */
typedef bool fake_word_test(uint32_t word, uint32_t value);
int fake_wait_word(struct fake_stream *stream, uintptr_t address, fake_word_test *test,
                   uint32_t value);

/* Whoever sees the word also sees the work before it. */
int fake_write_word(struct fake_stream *stream, uintptr_t address, uint32_t value);

#endif
