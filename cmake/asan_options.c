/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Up to GCC 13 and LLVM 16, AddressSanitizer reads a header that is not there when a loaded
 * library's thread-local block begins 16 bytes into a page, and its search for leaks then crashes
 * (google/sanitizers#1322). That search finds those blocks without the interceptor.
 */

__attribute__((visibility("default"))) const char *__asan_default_options(void);

const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}
