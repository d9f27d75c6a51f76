/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A stand-in for the attribute cache of NFS or FUSE, for one file. The linker wraps the library's
 * calls: fstat answers from the cache, and only a forced statx that succeeds refreshes it. A write
 * to the file is thus like another host's.
 */
#ifndef TESTS_SYNC_NFS_H
#define TESTS_SYNC_NFS_H

/* From now on the file seems to be on NFS, under any descriptor. It clears the two errors. */
void nfs_serve(int fd);
/* The errno with which the server answers a forced statx, or 0. */
void nfs_set_server_error(int error);
/* The errno with which an old kernel or seccomp answers every statx, or 0. */
void nfs_set_kernel_error(int error);

#endif
